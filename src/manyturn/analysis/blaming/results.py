"""What `blame` found, as JSON and as a page."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec import to_builtins
from msgspec.structs import replace

from manyturn.analysis.blaming.findings import Blame, count_kinds
from manyturn.analysis.blaming.inquiry import Inquiry
from manyturn.analysis.blaming.summary import kinds_table
from manyturn.analysis.page import Figures, Page, Table, Transcript, table, transcript
from manyturn.analysis.phrases import MISSING, arm_labels, counted, points, span
from manyturn.core.episodes import Ending, Score
from manyturn.runs.reader import episode_reader
from manyturn.runs.store import Slot

_SHOWN_EPISODES = 20
_SHOWN_POINTS = 6


class Results:
    def __init__(self, inquiry: Inquiry) -> None:
        self._inquiry = inquiry
        self._blames = dict(sorted(inquiry.blames.items()))
        self._named = {slot: each for slot, each in self._blames.items() if each.turn}
        self._kinds = count_kinds(each.kind for each in self._blames.values())
        self._arms = {slot.arm: place.arm for slot, place in inquiry.places.items()}
        self._labels = dict(zip(self._arms, arm_labels(list(self._arms.values())), strict=True))

    def to_dict(self) -> Figures:
        return {
            "episodes": [self._entry(slot, blame) for slot, blame in self._blames.items()],
            "kinds": [row._asdict() for row in self._kinds],
            "unfinished": self._inquiry.unfinished,
        }

    def _entry(self, slot: Slot, blame: Blame) -> Figures:
        task, arm, _ = self._inquiry.places[slot]
        own = (
            "turn",
            "lift",
            "interval",
            "why_no_turn",
            "kind",
            "evidence",
            "fact",
            "curve",
            "calls",
        )
        where = {"task_id": task.id, "model": arm.model, "protocol": arm.protocol}
        where |= {"context": arm.context}
        figures = {key: to_builtins(getattr(blame, key)) for key in own}
        return {**where, "repeat": slot.repeat, **figures, "why_no_turn": blame.why_no_turn or None}

    def page(self) -> Page:
        if not self._blames:
            verdict = "was blamed yet" if self._inquiry.unfinished else "failed"
            return Page(f"No episode {verdict}.", [], list(self.notes()))
        commonest = self._kinds[0]
        named = f"{len(self._named):,}" if self._named else "none"
        headline = (
            f"Of {counted(len(self._blames), 'failed episode')}, {named} turned on "
            f"one reply. The commonest kind, with {commonest.episodes:,}: "
            f"{commonest.title.lower()}."
        )
        by_arm = defaultdict(list)
        for slot, blame in self._blames.items():
            by_arm[slot.arm].append(blame.kind)
        kinds = kinds_table((self._labels[at], self._arms[at], by_arm[at]) for at in sorted(by_arm))
        tables = [kinds, self._episodes_table(), self._evidence_table()]
        return Page(headline, tables, list(self.notes()), *self._example())

    def _episodes_table(self) -> Table:
        ranked = sorted(self._blames.items(), key=lambda each: -(each[1].lift or 0))
        rows = [
            [
                self._name(slot),
                _curve(blame),
                str(blame.turn or MISSING),
                points(blame.lift),
                span(blame.interval),
                blame.kind
                + (f" ({blame.fact.index + 1} of {blame.fact.of})" if blame.fact else ""),
            ]
            for slot, blame in ranked[:_SHOWN_EPISODES]
        ]
        header = ["episode", "forks won, by turn", "turn", "lift", "95% interval", "kind"]
        return table(header, rows)

    def _evidence_table(self) -> Table:
        first = {blame.kind: slot for slot, blame in reversed(self._blames.items())}
        shown = ((self._name(slot), self._blames[slot]) for slot in sorted(first.values()))
        rows = [[f"{name}: {each.evidence} {each.why_no_turn}".strip()] for name, each in shown]
        return Table(["evidence, for one of each kind"], rows)

    def _name(self, slot: Slot) -> str:
        several = len({each.arm for each in self._blames}) > 1
        words = [self._inquiry.places[slot].task.id, *[self._labels[slot.arm]] * several]
        return " ".join(words) + (f" #{slot.repeat}" if slot.repeat else "")

    def _example(self) -> tuple[str, list[Transcript]]:
        if not self._named:
            return "", []
        slot, blame = max(self._named.items(), key=lambda each: each[1].lift or 0)
        if blame.turn is None or blame.replay is None:
            return "", []
        with episode_reader(self._inquiry.run) as read:
            episode = read(slot)
        at = episode.turns[blame.turn - 1].position
        asked, score = episode.messages[max(0, at - 1) : at], Score(blame.replay.score)
        failed = replace(episode, messages=asked + episode.messages[at:])
        mended = replace(
            episode, messages=asked + blame.replay.messages, score=score, ending=Ending()
        )
        sides = [
            transcript("", replace(each, score=each.score or Score(0)), has_answer=False).lines
            for each in (failed, mended)
        ]
        names = "as it went", "a replay that succeeded"
        return f"{self._name(slot)}, from reply {blame.turn}:", list(map(Transcript, names, sides))

    def notes(self) -> Iterator[str]:
        inquiry, blames = self._inquiry, self._blames.values()
        if inquiry.unfinished:
            yield f"Unfinished: {counted(inquiry.unfinished, 'episode')}. The same command resumes."
        if inquiry.beyond_limit:
            yield f"Beyond --limit: {counted(inquiry.beyond_limit, 'episode')}."
        if inquiry.blameless:
            yield f"Graded and not failed: {counted(len(inquiry.blameless), 'conversation')}."
        if errors := sum(blame.errors for blame in blames):
            yield f"{counted(errors, 'fork')} ended in an error, and others took their place."
        warmed = {blame.temperature for blame in blames if blame.temperature is not None}
        if warmed and inquiry.settings.temperature is None:
            yield (
                "At temperature 0 a fork would repeat its episode, so the chances are those at "
                f"{max(warmed):g}. Changes that mend were tested at 0."
            )
        scores = [inquiry.places[slot].summary.score or 0 for slot in self._blames]
        if inquiry.settings.min_score is None and not self._named and scores and min(scores) > 0:
            yield "Every failure has partial marks. To count some as successes, set --min-score."
        if inquiry.settings.rubric and not inquiry.settings.judge:
            yield "The model graded its own forks. To have another do so, add --judge."


def _curve(blame: Blame) -> str:
    """Successes of tries. Of a long one, the points around the blamed turn."""
    curve = blame.curve
    near = sorted(curve, key=lambda each: abs(each.turn - (blame.turn or 0)))[:_SHOWN_POINTS]
    shown = [f"{each.successes:>2}/{each.tries:<2}" for each in curve if each in near]
    before, after = (bool(curve) and curve[end] not in near for end in (0, -1))
    return " ".join(["…"] * before + shown + ["…"] * after).rstrip() or MISSING
