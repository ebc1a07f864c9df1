"""Not built yet."""


def import_logs() -> None:
    """Not built yet."""
    raise NotImplementedError
