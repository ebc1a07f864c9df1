"""Not built yet."""


def pressure() -> None:
    """Not built yet."""
    raise NotImplementedError
