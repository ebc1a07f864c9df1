"""Not built yet."""


def guard() -> None:
    """Not built yet."""
    raise NotImplementedError
