"""Not built yet."""


def synth() -> None:
    """Not built yet."""
    raise NotImplementedError
