"""Not built yet."""


def tau2() -> None:
    """Not built yet."""
    raise NotImplementedError
