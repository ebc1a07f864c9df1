"""MT-Eval's dialogues: as its run files hold them, or put together from its raw material."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random

from msgspec import Struct
from msgspec.structs import replace

from manyturn.core.errors import InputError
from manyturn.core.messages import Json
from manyturn.suites.reading import as_shape, read_mixed

INSTRUCTION = "Instruction: "

_REFINED = ("sum", "qa", "ner", "rewrite")
_MAKERS_SEED = 111


class Turn(Struct):
    user: str
    id: str | int
    sys: str | None = None
    """The reference reply. It is not a system prompt."""
    do_inference: bool = True
    inst: str | None = None

    @property
    def skill(self) -> str:
        """The `sum` of the id `3_sum_1`: a document, what is done with it, and a count."""
        return "".join(str(self.id).split("_")[1:2])


class Dialogue(Struct):
    id: str | int
    conv: list[Turn]
    inst_name: str | None = None
    inst_args: dict[str, Json] = {}


class _Extended(Struct):
    question_id: str | int
    conversation: list[Turn]


def read_dialogues(file: Path) -> list[Dialogue]:
    """Each row of a raw refinement file is a bare list, whose turns arrive one by one."""
    found = read_mixed(file, [Dialogue, _Extended, Turn], _read, "MT-Eval's dialogues")
    turns = [each for each in found if isinstance(each, Turn)]
    if turns and not turns[0].user.startswith("Content:"):
        raise InputError(
            f"{file} has instructions without their documents. Give path= a file of dialogues, "
            "such as refinement_single.jsonl from the data set wckwan/MT-Eval."
        )
    return [each for each in found if isinstance(each, Dialogue)] + list(_refinements(turns))


def _read(record: dict[str, Json]) -> Dialogue | Turn:
    keys = {key.strip().lower() for key in record}
    if "user" in keys:
        return as_shape(record, Turn)
    if "conversation" not in keys:
        dialogue = as_shape(record, Dialogue)
    else:  # MT-Bench's two turns are history, and the three that were added are asked.
        extended = as_shape(record, _Extended)
        turns = [replace(t, do_inference=at > 1) for at, t in enumerate(extended.conversation)]
        dialogue = Dialogue(extended.question_id, turns)
    if not any(turn.do_inference for turn in dialogue.conv):
        raise ValueError("none of its turns is to be answered")
    return dialogue


def _refinements(turns: Sequence[Turn]) -> Iterator[Dialogue]:
    """A document's skills in a drawn order, each followed by the next, as the makers pair them."""
    documents: dict[str, dict[str, list[Turn]]] = defaultdict(lambda: defaultdict(list))
    for turn in turns:
        if turn.skill in _REFINED:
            asked = replace(turn, inst=turn.user.rpartition(INSTRUCTION)[2])
            documents[str(turn.id).partition("_")[0]][turn.skill].append(asked)
    random, number = Random(_MAKERS_SEED), 0
    for skills in documents.values():
        random.shuffle(order := list(skills))
        for first, second in zip(order, order[1:] + order[:1], strict=True):
            opening, *rest = skills[second]
            number += 1
            conv = [*skills[first], replace(opening, user=opening.inst or opening.user), *rest]
            yield Dialogue(f"{number}_{first}_{second}", conv)
