"""MT-Eval: recollection, expansion, refinement and follow-up over turns (Kwan et al., 2024)."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Literal, TypeAlias

from msgspec.structs import replace

from manyturn.core.episodes import Score
from manyturn.core.errors import InputError
from manyturn.core.interfaces import Scorer
from manyturn.core.messages import Json, Message
from manyturn.core.tasks import ScriptTurn, Task
from manyturn.scorers.adapter import TextScorer, last_reply
from manyturn.scorers.instructions.counting import count_sentences
from manyturn.suites.judged import Form, SuiteJudge, no_judge, rated, scorer_for
from manyturn.suites.mt_eval_dialogues import INSTRUCTION, Dialogue, Turn, read_dialogues
from manyturn.suites.mt_eval_rules import follows
from manyturn.suites.reading import BLANK
from manyturn.suites.sources import Source, find_file, locate, look_for
from manyturn.tasks.formats.text import read_text
from manyturn.tasks.formats.values import FormatError

log = logging.getLogger("manyturn")

Kind: TypeAlias = Literal[
    "follow-up_multi", "refinement_multi", "refinement_ablation_irrelevant-front",
    "cls_ablation_gold", "cls_ablation_dgc", "cls_ablation_sgc", "cls_ablation_rc",
]  # fmt: skip

_RAW = {
    "follow-up_multi": "raw_data/mt-bench_extended.jsonl",
    "refinement_multi": "raw_data/refinement_multi_inst.jsonl",
}
_PROMPTS = {"follow-up": "mt-bench", "refinement": "refinement_multi"}
_FORM = Form(re.compile(r'"Score" *: *"?(\d+(?:\.\d+)?)'), '{"Score": "', '{"Score": N}')


def mt_eval(
    *, path: str | None = None, kind: Kind = "follow-up_multi", judge: str | None = None
) -> list[Task]:
    """Dialogues that recall, expand, refine and follow up. All but the first need judge=[SPEC]."""
    names = [f"data/{kind}.jsonl", *([_RAW[kind]] if kind in _RAW else [])]
    prompts = [_prompt_file(name) for start, name in _PROMPTS.items() if kind.startswith(start)]
    source = Source(
        "KwanWaiChung/MT-Eval", "bfe3a46e41c9837a8ca2a9957c1b1699e5fffef1", names[-1], *prompts
    )
    file = find_file(locate(source, path), *names)
    template_of = cache(lambda name: _template(file, name))
    dialogues, seen, tasks = read_dialogues(file), Counter[str](), []
    is_ablation = len(set(map(_written, dialogues))) > 1
    for dialogue in dialogues:
        prompt = _prompt_of(dialogue)
        meta = {"template": template_of(prompt), "content": _content(dialogue)} if prompt else {}
        groups = [f"after_{_written(dialogue)}"] * is_ablation
        turns = _turns(dialogue, prompt, scorer_for("mt-eval", judge if prompt else None), groups)
        seen[name := str(dialogue.id)] += 1  # The classification files have the id 27_98 twice.
        tasks.append(
            Task(f"{name}#{seen[name]}" if seen[name] > 1 else name, turns=turns, meta=meta)
        )
    return tasks


def _written(dialogue: Dialogue) -> int:
    """The turns of fixed history, whose number is what an ablation varies."""
    return sum(not turn.do_inference for turn in dialogue.conv)


def _prompt_file(name: str) -> str:
    return f"prompts/{name}_evaluation.txt"


def _template(file: Path, name: str) -> str | None:
    folders = file.resolve().parents[:2]
    found = next(filter(None, (look_for(each, _prompt_file(name)) for each in folders)), None)
    if not found:
        log.warning(
            f"{_prompt_file(name)} is not beside {file}: the judge gets the rubric quality."
        )
        return None
    try:
        return read_text(found)
    except FormatError as error:
        raise InputError(f"{found}: {error}") from error


def _prompt_of(dialogue: Dialogue) -> str | None:
    """The name of the judge's prompt, or `None` for recollection. No record names its task."""
    asked = [turn for turn in dialogue.conv if turn.do_inference]
    labels = set(map(str.strip, dialogue.conv[0].user.lower().split("\n"))) - {""}
    if dialogue.inst_name or all((turn.sys or "").strip().lower() in labels for turn in asked):
        return None
    if not asked[0].inst:
        return "mt-bench"
    if len(asked) == 1:
        return "expansion" if "#" in str(dialogue.id) else "refinement_single"
    return "expansion" if len({turn.skill for turn in asked}) == len(asked) else "refinement_multi"


def _content(dialogue: Dialogue) -> str:
    text = next((turn.user for turn in dialogue.conv if turn.user.startswith("Content:")), "")
    return text.removeprefix("Content:").rsplit(INSTRUCTION, 1)[0].strip()


def _turns(
    dialogue: Dialogue, prompt: str | None, scorer: str, groups: Sequence[str]
) -> tuple[ScriptTurn, ...]:
    turns: list[ScriptTurn] = []
    asked: list[Turn] = []
    for at, turn in enumerate(dialogue.conv):
        user, reference = turn.user.strip() or BLANK, (turn.sys or "").strip() or None
        if not turn.do_inference:
            turns.append(ScriptTurn(user, assistant=reference or BLANK))
            continue
        asked.append(turn)
        meta: dict[str, Json] = {"groups": [f"turn_{len(asked)}", *groups]}
        if dialogue.inst_name:
            meta |= {"rule": dialogue.inst_name, "arguments": dialogue.inst_args}
        elif not prompt:
            meta |= {"rule": "label", "arguments": {"label": reference}}
        elif prompt == "mt-bench":  # The makers show the judge the written reply, not the model's.
            before = dialogue.conv[max(at - 1, 0) : at]
            lines = [f"User: {t.user.strip()}\nAssistant: {(t.sys or '').strip()}" for t in before]
            meta["conversation"] = "\n".join([*lines, f"User: {user}\nAssistant: "])
        else:
            meta["constraints"] = _constraints(asked) if prompt == "refinement_multi" else turn.inst
        turns.append(ScriptTurn(user, reference, scorer, assistant=reference, meta=meta))
    return tuple(turns)


def _constraints(asked: Sequence[Turn]) -> str:
    """They add up until the dialogue moves on to another skill."""
    start = max((at for at, t in enumerate(asked, 1) if t.skill != asked[-1].skill), default=0)
    return "\n".join(f"{at}. {turn.inst}" for at, turn in enumerate(asked[start:], 1))


def by_rule() -> Scorer:
    """Recollection, which is rated 0 or 10."""

    def grade(reply: str, task: Task) -> Score:
        if "rule" not in task.meta:
            raise no_judge("mt-eval")
        return rated(10.0 * follows(reply, task.meta["rule"], task.meta["arguments"]), task)

    return TextScorer(grade)


class Grader(SuiteJudge):
    """Rates the last reply, given its counts of words and sentences and no reference."""

    async def score(self, task: Task, messages: Sequence[Message], state: Json) -> Score:
        reply = last_reply(messages).strip()
        words, sentences = len(reply.split()), count_sentences(reply)
        if not (template := task.meta.get("template")):
            text = f"{self.rubric.text}\nThe message has {words} words in {sentences} sentences."
            rubric = replace(self.rubric, text=text, uses=())
            return rated((await self.by_rubric(rubric, task, messages)).extracted, task)
        fields = {key: task.meta.get(key) or "" for key in ("content", "constraints")}
        fields["conversation"] = task.meta.get("conversation", "") + reply
        fields |= {"response": reply, "num_words": str(words), "num_sent": str(sentences)}
        return rated(await self.by_template(template, fields, _FORM), task)
