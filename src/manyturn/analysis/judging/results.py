"""The figures of a sitting, as JSON and as a page."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

from manyturn.analysis.arms import ArmResult
from manyturn.analysis.caveats import FEW_CLUSTERS
from manyturn.analysis.contrasts import contrast_arms
from manyturn.analysis.judging.audit import Audit, position_bias
from manyturn.analysis.judging.docket import Case, Group
from manyturn.analysis.judging.sitting import Sitting
from manyturn.analysis.page import Page, Table, table
from manyturn.analysis.phrases import MISSING, counted, p_value, points, span
from manyturn.core.messages import Json
from manyturn.runs.reader import ArmRecord
from manyturn.runs.summary import Summary
from manyturn.runs.verdicts import Verdict
from manyturn.scorers.judging.grading import flipped

_SHOWN_PROBLEMS = 20
_WEAK_KAPPA = 0.4
_AUDIT_ROWS = {
    "agreement": "agreement with single labels",
    "agreement_without_ties": "the same, without ties",
    "rater_agreement": "agreement among raters",
    "kappa": "Cohen's kappa",
    "correlation": "rank correlation with labels",
    "bias": "judge minus labels",
    "length_bias": "length bias",
    "position_bias": "position bias",
}


class Results:
    """Of every verdict by this judge and rubric that the run holds."""

    def __init__(self, sitting: Sitting, asked: Sequence[Case]) -> None:
        self._docket, self._judge = sitting.docket, sitting.judge.spec
        docket, verdicts = sitting.docket, sitting.verdicts
        self._verdicts = {case: verdicts[case] for case in docket.cases if case in verdicts}
        self._pairwise = docket.rubric.kind == "pairwise"
        self._audit = Audit(docket, self._verdicts) if docket.labels else None
        self._failed = {case: each for case, each in self._verdicts.items() if each.problem}
        self._not_run = sum(case not in verdicts for case in asked)
        self.complete = not self._not_run and self._failed.keys().isdisjoint(asked)
        alone = [] if self._pairwise else [Group(arm) for arm in range(len(docket.arms))]
        groups = sorted({*alone, *(case.group for case in docket.cases)})
        by_group: dict[Group, dict[Case, Verdict]] = {group: {} for group in groups}
        for case, verdict in self._verdicts.items():
            by_group[case.group][case] = verdict
        results = {group: self._result(group, own) for group, own in by_group.items()}
        self._rows = {group: self._row(group, results[group], by_group[group]) for group in groups}
        pairs = [] if self._pairwise else docket.pairs()
        self._contrasts = contrast_arms(list(results.values()), pairs)
        self._audited = self._audit.figures() if self._audit else None

    def to_dict(self) -> dict[str, Json]:
        arms = [
            {"id": arm.id, "model": arm.model, "protocol": arm.protocol, "context": arm.context}
            | self._rows.get(Group(index), {})
            for index, arm in enumerate(self._docket.arms)
        ]
        compared = [{"a": a, "b": b} | row for (b, a), row in self._rows.items() if a is not None]
        costs = [verdict.cost_usd for verdict in self._verdicts.values()]
        return {
            "judge": self._judge,
            "rubric": self._docket.rubric.name,
            "arms": arms,
            "contrasts": [contrast.to_dict() for contrast in self._contrasts],
            "comparisons": compared,
            "audit": self._audited,
            "not_run": self._not_run,
            "problems": [
                {
                    "task_id": case.ref.id,
                    "arm": case.group.arm,
                    "repeat": case.slot.repeat,
                    "problem": verdict.problem,
                    "said": [text for m in verdict.marks if m.score is None for text in m.said],
                }
                for case, verdict in list(self._failed.items())[:_SHOWN_PROBLEMS]
            ],
            "tokens": sum(verdict.tokens for verdict in self._verdicts.values()),
            "cost_usd": None if None in costs or not costs else sum(filter(None, costs)),
        }

    @property
    def page(self) -> Page:
        rubric, figures = self._docket.rubric, self.to_dict()
        count = counted(
            len(self._verdicts) - len(self._failed), "pair" if self._pairwise else "conversation"
        )
        cost = f" and ${figures['cost_usd']:,.4f}" if figures["cost_usd"] else ""
        headline = (
            f"{self._judge} judged {count} by the rubric {rubric.name}, "
            f"for {figures['tokens']:,} tokens{cost}."
        )
        summary = f"\n{rubric.summary.rstrip('.')}." if rubric.summary else ""
        return Page(headline + summary, list(self._tables()), list(self.notes()))

    def notes(self) -> Iterator[str]:
        if self._failed:
            first = next(iter(self._failed.values())).problem.rstrip(".")
            yield (
                f"{len(self._failed):,} of {len(self._verdicts):,} are unscored, and are not "
                f"counted as failures; in the first, {first}. The same command tries them again."
            )
        if self._not_run:
            yield f"{self._not_run:,} are not judged yet. The same command goes on with them."
        if (audit := self._audited) and (labels := self._docket.labels):
            if self._docket.rubric.kind == "scale":
                low, high = labels.scale or (0, 1)
                yield f"The labels were read as running from {low} to {high}."
            if audit["not_judged"]:
                yield f"Left out for want of a verdict: {counted(audit['not_judged'], 'label')}."
            if audit["kappa"] is not None and audit["kappa"] < _WEAK_KAPPA:
                yield f"With kappa under {_WEAK_KAPPA}, do not rely on this judge's own scores."
            yield "A corrected figure holds only if the labelled tasks were picked at random."
        if 0 < (tasks := min(row["tasks"] for row in self._rows.values())) < FEW_CLUSTERS:
            yield f"With {counted(tasks, 'task')}, intervals are rough. Use {FEW_CLUSTERS} or more."

    def _result(self, group: Group, verdicts: dict[Case, Verdict]) -> ArmResult:
        record = ArmRecord(self._docket.arms[group.arm], defaultdict(dict))
        for case, verdict in verdicts.items():
            record.summaries[case.ref][case.slot.repeat] = Summary(verdict.score, verdict.problem)
        return ArmResult(record)

    def _row(self, group: Group, result: ArmResult, own: dict[Case, Verdict]) -> dict[str, Json]:
        estimate = result.estimate
        row = {
            "tasks": len(result.scores),
            "episodes": len(result.scored),
            "unscored": result.errors,
            "win_rate" if self._pairwise else "score": estimate.value if estimate else None,
            "interval": list(estimate.interval) if estimate and estimate.interval else None,
            "corrected": self._audit.corrected(group) if self._audit else None,
        }
        if not self._pairwise:
            return row
        scored = [verdict for verdict in own.values() if not verdict.problem]
        flips = [flipped(*mark.picks) for each in scored for mark in each.marks if mark.picks]
        position = position_bias(scored)
        return row | {"flipped": fmean(flips) if flips else None, "position_bias": position}

    def _tables(self) -> Iterator[Table]:
        names, figure = self._docket.names, "win_rate" if self._pairwise else "score"
        header = ["arm", figure.replace("_", " "), "95% interval", "tasks", "unscored", "flipped"]
        yield table(
            [*header, "corrected", "its interval", "labelled"],
            [
                [
                    names[arm] + ("" if against is None else f" against {names[against]}"),
                    *(points(row[figure]), span(row["interval"]), f"{row['tasks']:,}"),
                    f"{row['unscored']:,}" if row["unscored"] else MISSING,
                    MISSING if row.get("flipped") is None else f"{row['flipped']:.0%}",
                    *_corrected_cells(row["corrected"]),
                ]
                for (arm, against), row in self._rows.items()
            ],
        )
        if self._contrasts:
            yield table(
                ["contrast", "points", "95% interval", "p (Holm)"],
                [
                    [
                        f"{names[each.b]} − {names[each.a]}",
                        *(points(each.delta, signed=True), span(each.interval, signed=True)),
                        p_value(each.p),
                    ]
                    for each in self._contrasts
                ],
            )
        if audit := self._audited:
            shown = [(name, audit.get(key)) for key, name in _AUDIT_ROWS.items()]
            rows = [[name, f"{value:z.2f}"] for name, value in shown if value is not None]
            yield Table([f"against {counted(audit['labels'], 'label')}", "figure"], rows)


def _corrected_cells(corrected: dict[str, Json] | None) -> list[str]:
    if corrected is None:
        return [MISSING] * 3
    return [points(corrected["score"]), span(corrected["interval"]), f"{corrected['tasks']:,}"]
