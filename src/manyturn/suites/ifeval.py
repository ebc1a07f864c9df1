"""Not built yet."""


def ifeval() -> None:
    """Not built yet."""
    raise NotImplementedError
