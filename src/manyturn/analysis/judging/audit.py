"""How a judge's verdicts stand to labels, and the scores that the labels correct."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from manyturn.analysis.arms import clusters_of
from manyturn.analysis.judging.docket import Case, Docket, Group
from manyturn.core.episodes import SUCCESS
from manyturn.core.messages import Json
from manyturn.runs.verdicts import Mark, Verdict
from manyturn.stats.agreement import (
    agreement,
    cohen_kappa,
    consensus,
    corrected_mean,
    rank_correlation,
    vote_pairs,
)

_TIE = 0


class Judgement(NamedTuple):
    """A judge's figures for a conversation or one of its turns."""

    score: float
    expected: float
    length: int

    @classmethod
    def of(cls, marks: Sequence[Mark]) -> "Judgement":
        return cls(
            fmean(mark.score or 0.0 for mark in marks),
            fmean(mark.expected or 0.0 for mark in marks),
            sum(mark.length for mark in marks),
        )


class Audit:
    """Covers the labelled conversations and turns that have a verdict."""

    def __init__(self, docket: Docket, verdicts: Mapping[Case, Verdict]) -> None:
        self._docket = docket
        self._scored = {case: each for case, each in verdicts.items() if each.score is not None}
        self._judged: dict[tuple[Case, int], Judgement] = {}
        for case, turn in docket.votes:
            marks = self._scored[case].marks if case in self._scored else ()
            if chosen := [mark for mark in marks if turn in (0, mark.turn)]:
                self._judged[case, turn] = Judgement.of(chosen)
        self._votes = {item: docket.votes[item] for item in self._judged}

    def figures(self) -> dict[str, Json]:
        level = self._levels()
        people = {item: list(map(level, votes)) for item, votes in self._votes.items()}
        judge = {item: [level(each.score)] for item, each in self._judged.items()}
        pairs, judged = list(vote_pairs(judge, people)), list(self._judged.values())
        labels = list(map(consensus, self._votes.values()))
        errors = [each.score - label for each, label in zip(judged, labels, strict=True)]
        figures = {
            "labels": len(pairs),
            "items": len(judged),
            "not_judged": sum(map(len, self._docket.votes.values())) - len(pairs),
            "agreement": agreement(pairs),
            "kappa": cohen_kappa(pairs),
            "rater_agreement": agreement(list(vote_pairs(people))),
            "correlation": rank_correlation([each.expected for each in judged], labels),
            "bias": fmean(errors) if errors else None,
            "length_bias": rank_correlation([each.length for each in judged], errors),
        }
        if self._docket.rubric.kind != "pairwise":
            return figures
        decisive = agreement([pair for pair in pairs if _TIE not in pair])
        position = position_bias(list(self._scored.values()))
        return figures | {"agreement_without_ties": decisive, "position_bias": position}

    def corrected(self, group: Group) -> dict[str, Json] | None:
        """The unit is the task, or its cluster, as labels of one task are not independent."""
        labelled: dict[str, list[tuple[float, float]]] = defaultdict(list)
        predicted: dict[str, list[float]] = defaultdict(list)
        for (case, turn), judgement in self._judged.items():
            if case.group == group:
                labelled[_unit(case)].append(
                    (consensus(self._votes[case, turn]), judgement.expected)
                )
        for case, verdict in self._scored.items():
            if case.group == group and _unit(case) not in labelled:
                predicted[_unit(case)].append(Judgement.of(verdict.marks).expected)
        if not labelled:
            return None
        labels, guesses = (
            [fmean(pair[side] for pair in pairs) for pairs in labelled.values()] for side in (0, 1)
        )
        estimate = corrected_mean(labels, guesses, list(map(fmean, predicted.values())))
        interval = list(estimate.interval) if estimate.interval else None
        return {"score": estimate.value, "interval": interval, "tasks": len(labelled)}

    def _levels(self) -> Callable[[float], int]:
        """The classes in which a verdict and a label either agree or do not."""
        rubric, labels = self._docket.rubric, self._docket.labels
        if rubric.kind == "pairwise":
            return lambda value: (value > 0.5) - (value < 0.5)
        if rubric.kind == "checklist":
            return lambda value: int(value >= SUCCESS)
        assert labels is not None
        votes = {vote for each in labels.votes.values() for vote in each}
        steps = 1 if not labels.scale and votes <= {0, 1} else rubric.scale[1] - rubric.scale[0]
        return lambda value: int(round(value * steps, 9) + 0.5)


def position_bias(verdicts: Sequence[Verdict]) -> float | None:
    """The share of answers that pick the version shown first, less that of the second."""
    picks = [pick for verdict in verdicts for mark in verdict.marks for pick in mark.picks]
    return (picks.count("A") - picks.count("B")) / len(picks) if picks else None


def _unit(case: Case) -> str:
    return clusters_of([case.ref])[0]
