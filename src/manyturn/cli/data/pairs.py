"""Not built yet."""


def pairs() -> None:
    """Not built yet."""
    raise NotImplementedError
