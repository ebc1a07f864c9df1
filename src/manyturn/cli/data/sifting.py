"""What the commands `synth` and `pairs` share."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from manyturn.cli.output import Exit, notify, print_json
from manyturn.core.errors import InputError
from manyturn.core.text import printable

if TYPE_CHECKING:
    from manyturn.data.sifting import Tally


def refuse_unused(
    flags: Mapping[str, object], kind: str, only_for: Mapping[str, Sequence[str]]
) -> None:
    for name, value in flags.items():
        if value is not None and kind not in only_for[name]:
            raise InputError(
                f"--{name.replace('_', '-')} is for {' and '.join(only_for[name])}, not for "
                f"{kind}. Leave it out."
            )


def report(tallies: Mapping[str, "Tally"], tokens: int, stopped: str, *, as_json: bool) -> Exit:
    """Print the tally of each stage. In JSON the last is the whole, and holds the others."""
    *earlier, (things, last) = tallies.items()
    if as_json:
        stages = {name: tally.to_dict() for name, tally in earlier}
        print_json(last.to_dict() | stages | {"tokens": tokens})
    else:
        lines = [line for name, tally in tallies.items() for line in tally.lines(name)]
        print(printable("\n".join(lines)))
    if stopped:
        notify(stopped)
    if stopped or any(tally.unfinished for tally in tallies.values()):
        return Exit.INCOMPLETE
    if not last.kept:
        notify(f"No {things} were kept.")
    return Exit.DONE if last.kept else Exit.GATE_FAILED
