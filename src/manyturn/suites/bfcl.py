"""Not built yet."""


def bfcl() -> None:
    """Not built yet."""
    raise NotImplementedError
