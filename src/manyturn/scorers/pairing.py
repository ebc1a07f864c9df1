"""Pairing the calls that were made with those that were expected."""

from collections.abc import Sequence


def pairing(fits: Sequence[Sequence[int]]) -> dict[int, int]:
    """A maximum matching of calls made to expected ones, of which `fits` lists the candidates."""
    taken: dict[int, int] = {}

    def place(index: int, tried: set[int]) -> bool:
        for at in sorted(fits[index], key=taken.__contains__):
            if at not in tried:
                tried.add(at)
                if at not in taken or place(taken[at], tried):
                    taken[at] = index
                    return True
        return False

    for index in range(len(fits)):
        place(index, set())
    return taken
