"""The report of a run: a sentence, the figures, and a failed conversation beside its twin."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

from rich.console import Console, RenderableType

from manyturn.analysis import render
from manyturn.analysis.arms import ArmResult, read_results
from manyturn.analysis.blaming.summary import kinds_by_arm, kinds_table
from manyturn.analysis.caveats import caveats
from manyturn.analysis.contrasts import (
    Contrast,
    baseline_pairs,
    contrast_arms,
    is_before_and_after,
    is_worse,
)
from manyturn.analysis.page import Page, Table, Transcript, spoken, tables, transcript
from manyturn.analysis.pair_page import PairAnalysis, analyse_pairs
from manyturn.analysis.phrases import (
    arm_labels,
    arm_sentence,
    contrast_sentence,
    counted,
    survival_sentence,
    training_sentences,
)
from manyturn.analysis.turn_text import turn_rows, turn_sentences
from manyturn.core.episodes import SUCCESS, Episode
from manyturn.core.messages import Json
from manyturn.core.specs import spec_name
from manyturn.envs.protocols.pressure import PLANTED
from manyturn.runs.logs.conversation import LOGGED
from manyturn.runs.reader import TaskRef, read_episode
from manyturn.scorers.figures import FIRST_FAILURE, SURVIVED


@dataclass(frozen=True)
class Analysis:
    """The results of one or more runs, and how to word them."""

    arms: Sequence[ArmResult]
    paths: Sequence[Path]
    """The run that holds each arm."""
    labels: Sequence[str]
    contrasts: Sequence[Contrast]
    lead: Contrast | None
    """The contrast that the headline and the example are about."""
    headline: str
    notes: Sequence[str] = ()
    pairs: PairAnalysis | None = None
    """Of a run that holds preference pairs and nothing else."""

    @property
    def complete(self) -> bool:
        """Whether every episode was scored."""
        return all(len(result.scored) == result.planned for result in self.arms)

    def to_dict(self) -> dict[str, Json]:
        return {
            "arms": [result.figures for result in self.arms],
            "contrasts": [contrast.to_dict() for contrast in self.contrasts],
        } | ({"pairs": self.pairs.figures} if self.pairs else {})

    @cached_property
    def caveats(self) -> list[str]:
        return [*self.notes, *caveats(self.arms, self.labels, self.contrasts)]

    @cached_property
    def page(self) -> Page:
        if self.pairs:
            return self.pairs.page
        figures = [result.figures for result in self.arms]
        headline = self.headline
        curves = [pair for pair in zip(self.labels, figures, strict=True) if pair[1]["survival"]]
        # It is the finding only where a scorer or protocol sets out to measure it.
        curves = [pair for pair in curves if {FIRST_FAILURE, SURVIVED} & pair[1]["metrics"].keys()]
        for label, arm in curves[:3]:
            headline += f" {survival_sentence(label, arm['survival'])}"
        if not self.complete:
            scored = sum(len(result.scored) for result in self.arms)
            planned = sum(result.planned for result in self.arms)
            headline += f" Incomplete: {scored:,} of {planned:,} scored."
        shown = list(tables(figures, self.labels, self.contrasts)) if figures else []
        shown += [*self._turn_tables(), *self._blame_tables()]
        return Page(headline, shown, self.caveats, *self._example())

    def _blame_tables(self) -> list[Table]:
        found = {path: kinds_by_arm(path) for path in set(self.paths)}
        arms = zip(self.labels, self.paths, self.arms, strict=True)
        kinds = kinds_table(
            (label, each.arm, found[path].get(each.arm.id, [])) for label, path, each in arms
        )
        return [kinds] if kinds.rows else []

    def _turn_tables(self) -> Iterator[Table]:
        named = [(label, arm.turns) for label, arm in zip(self.labels, self.arms, strict=True)]
        if self.lead:  # Only a few arms are shown, and this one must be among them.
            named.insert(0, named.pop(self.lead.b))
        if rows := turn_rows(named):
            yield Table(rows[0], rows[1:])
        if paragraphs := turn_sentences(named):
            yield Table(["along the turns"], [[each] for each in paragraphs])

    def _example(self) -> tuple[str, list[Transcript]]:
        episodes = [
            (self.labels[arm], read_episode(self.paths[arm], self.arms[arm].arm, task, repeat))
            for arm, task, repeat in self.failure
        ]
        if not episodes:
            return "", []
        task = episodes[0][1].task
        assert task is not None
        # The verdict of `instructions` names what was broken, which reads better than their list.
        checks = [check for check in task.checks() if check.scorer != "instructions"]
        answers = [check.answer for check in checks if check.answer is not None]
        graded = [bool(answers) and _reads_answer(episode) for _, episode in episodes]
        expected = f" (expected: {'; '.join(map(spoken, answers))})" if any(graded) else ""
        shown = [
            transcript(label, episode, has_answer=has_answer)
            for (label, episode), has_answer in zip(episodes, graded, strict=True)
        ]
        return f"A failure, on task {task.id}{expected}:", shown

    @cached_property
    def failure(self) -> list[tuple[int, TaskRef, int]]:
        """The lead contrast's widest loss with its twin; with no contrast, any failed episode."""
        if lead := self.lead:
            before, after = self.arms[lead.a].summaries, self.arms[lead.b].summaries
            twins = (
                (twin.score - each.score, [(lead.b, task_b, repeat), (lead.a, task_a, repeat)])
                for task_a, task_b in lead.pairs
                for repeat, each in after[task_b].items()
                if each.score is not None and each.score < SUCCESS
                if (twin := before[task_a].get(repeat)) and twin.score is not None
            )
            return max(twins, key=lambda pair: pair[0], default=(0, []))[1]
        failures = (
            (index, task, repeat)
            for index, result in enumerate(self.arms)
            for task, repeats in result.summaries.items()
            for repeat, each in repeats.items()
            if each.score is not None and each.score < SUCCESS
        )
        return list(islice(failures, 1))


def _reads_answer(episode: Episode) -> bool:
    """`hidden-context` ignores a task's answer, as `pressure` does if it plants a canary."""
    if episode.score and PLANTED in episode.score.metrics:
        return False
    return not (episode.arm and spec_name(episode.arm.protocol) == "hidden-context")


class Report:
    """Prints as text, renders in a notebook, and converts to the JSON of `manyturn report`."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis

    def to_dict(self) -> dict[str, Json]:
        """The arms and their contrasts."""
        return self._analysis.to_dict()

    def __repr__(self) -> str:
        output = io.StringIO()
        Console(file=output, width=100, color_system=None, force_jupyter=False).print(self)
        return "\n".join(line.rstrip() for line in output.getvalue().splitlines())

    def __rich_console__(self, *_: object) -> Iterator[RenderableType]:
        return render.to_terminal(self._analysis.page)

    def _repr_html_(self) -> str:
        return render.to_html(self._analysis.page)


def analyse(path: Path) -> Analysis:
    """Contrast each arm of a run with its baselines."""
    results = read_results(path)
    if not results and (stored := analyse_pairs(path)):
        return Analysis([], [], [], [], None, stored.page.headline, stored.page.caveats, stored)
    arms = [result.arm for result in results]
    labels = arm_labels(arms)
    canary = [result.has_canary for result in results]
    pairs = [(a, b) for a, b in baseline_pairs(arms) if canary[a] == canary[b]]
    contrasts = contrast_arms(results, pairs)
    lead = _lead(results, contrasts)
    if contrasts and is_before_and_after(arms):
        headline = "\n".join(training_sentences(arms, contrasts))
    elif lead is not None:
        a, b = arms[lead.a], arms[lead.b]
        subject = b.model if a.model in (b.model, LOGGED) else "The second model"
        # The subject has named the model.
        named = f"{b.model} " if a.model == b.model else ""
        label_a, label_b = (labels[at].removeprefix(named) for at in (lead.a, lead.b))
        in_a, in_b = f"under {label_a}", f"under {label_b}"
        if a.protocol == "full" and b.protocol not in ("full", "concat"):
            in_a, in_b = "in one message", f"over several turns ({label_b})"
        headline = contrast_sentence(lead, subject, in_a, in_b)
    elif results and all(each.unscored and not each.estimate for each in results):
        count = counted(sum(len(each.unscored) for each in results), "conversation")
        headline = f"This run holds {count}, and no grade yet."
    elif results:
        headline = " ".join(map(arm_sentence, results[:3], labels))
    else:
        headline = "This run holds no episodes."
    return Analysis(results, [path] * len(arms), labels, contrasts, lead, headline)


def _lead(arms: Sequence[ArmResult], contrasts: Sequence[Contrast]) -> Contrast | None:
    """A sure loss comes first; then `sharded` against `full`, or a replay against its log."""

    def is_the_gap(contrast: Contrast) -> bool:
        a, b = arms[contrast.a].arm, arms[contrast.b].arm
        is_sharded = b.protocol.startswith("sharded") and b.context == "none"
        return a.model == LOGGED or (a.protocol == "full" and is_sharded)

    confirming = [c for c in contrasts if arms[c.b].arm.settings.get("stage") == "confirm"]
    return min(
        confirming[-1:] or contrasts,  # In a run of `tune`, any other figure flatters.
        key=lambda each: (not is_worse(each), not is_the_gap(each), not each.settled, each.delta),
        default=None,
    )
