"""StructFlowBench, a benchmark of instructions that span turns (Li et al., 2025)."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Literal

from msgspec import Struct, field

from manyturn.core.episodes import Score
from manyturn.core.hashing import digest
from manyturn.core.messages import Json, Message
from manyturn.core.tasks import ScriptTurn, Task
from manyturn.scorers.figures import pooled
from manyturn.scorers.judging import Rubric
from manyturn.suites.judged import SuiteJudge, metric_name, scorer_for
from manyturn.suites.reading import BLANK, note_skipped, read_suite
from manyturn.suites.sources import Source, find_file, locate

SOURCE = Source(
    "MLGroupJLU/StructFlowBench", "6fe3e52770853fd10d68deaf7725f91186a67e2a", "final_data.json"
)

_WITHIN_A_TURN = (
    "inverse", "keyword/element", "style", "situation", "content",
    "basic format", "quantity format", "template format",
)  # fmt: skip
_WEIGHTS = {
    **dict.fromkeys((f"{each} constraint" for each in _WITHIN_A_TURN), 1),
    **dict.fromkeys(("follow-up", "refinement", "expansion", "summary", "recall"), 2),
}
"""The makers leave any other type out of WCSR, and their earlier files have some."""
_RUBRIC = Rubric(
    kind="checklist",
    per="turn",
    text="The names c1, c2 and so on stand for the user's requests in order, each with its reply. "
    "Be strict, and say no if this is met only in part:",
)


class _Constraint(Struct):
    type: str
    content: str


class _Turn(Struct):
    constraints: list[_Constraint]
    user: str = field(name="user prompt")
    assistant: str = field(name="assistant answer")


class _Dialogue(Struct):
    conv_task: str
    whole_conv: list[_Turn]


def structflowbench(
    *, path: str | None = None, judge: str | None = None, history: Literal["flat", "chat"] = "flat"
) -> list[Task]:
    """Turns that refine, recall or sum up earlier ones, their constraints put to judge=[SPEC]."""
    names = *SOURCE.files, "StructFlowBench.json", "evaluation/data/input_data.json"
    file = find_file(locate(SOURCE, path), *names)
    dialogues = read_suite(file, _Dialogue, lambda dialogue: dialogue, "StructFlowBench")
    scorer = scorer_for("structflowbench", judge)
    tasks = [task for each in dialogues for task in _tasks(each, scorer, flat=history == "flat")]
    bare = sum(len(each.whole_conv) for each in dialogues) - len(tasks)
    note_skipped(file, f"{len(tasks)} turns", ["with no constraint"] * bare)
    return tasks


def _tasks(dialogue: _Dialogue, scorer: str, *, flat: bool) -> Iterator[Task]:
    """On gold history turns stand alone. One task each makes every mean run over turns."""
    cluster = digest([turn.user for turn in dialogue.whole_conv])[:12]
    for at, turn in enumerate(dialogue.whole_conv):
        if not (constraints := [each for each in turn.constraints if each.content.strip()]):
            continue
        earlier, user = dialogue.whole_conv[:at], turn.user
        if flat:
            lines = (f"user:{each.user}\nassistant:{each.assistant}\n" for each in earlier)
            earlier, user = [], f"{''.join(lines)}user:{user}"
        turns = (
            ScriptTurn(each.user, assistant=each.assistant.strip() or BLANK) for each in earlier
        )
        meta = {
            "turn": at + 1,
            "category": dialogue.conv_task.partition(":")[0].strip(),
            "checklist": [each.content for each in constraints],
            "types": [each.type for each in constraints],
        }
        yield Task("", turns=(*turns, ScriptTurn(user, scorer=scorer)), cluster=cluster, meta=meta)


class Grader(SuiteJudge):
    """The share of the turn's constraints that are met."""

    rubrics = (_RUBRIC,)

    def check(self, task: Task) -> None:
        super().check(task)
        _RUBRIC.items_for(task)

    async def score(self, task: Task, messages: Sequence[Message], state: Json) -> Score:
        met = (await self.by_rubric(_RUBRIC, task, messages)).extracted
        weights = [_WEIGHTS.get(each.lower(), 0) for each in task.meta["types"]]
        weighted = fmean(met, weights) if any(weights) else 0.0
        metrics = {
            "csr": fmean(met),
            "isr": float(all(met)),
            "wcsr": weighted,
            **pooled("drfr", sum(met), len(met)),
            f"wcsr_{metric_name(task.meta['category'])}": weighted,
        }
        return Score(fmean(met), met, metrics)
