"""Not built yet."""


def judge() -> None:
    """Not built yet."""
    raise NotImplementedError
