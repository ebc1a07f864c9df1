"""Not built yet."""


def shard() -> None:
    """Not built yet."""
    raise NotImplementedError
