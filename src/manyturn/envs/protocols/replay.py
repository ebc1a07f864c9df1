"""Not built yet."""


def replay() -> None:
    """Not built yet."""
    raise NotImplementedError
