"""Not built yet."""


def select() -> None:
    """Not built yet."""
    raise NotImplementedError
