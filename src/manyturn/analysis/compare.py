"""One run against another, arm by arm, on the tasks that they share."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from manyturn.analysis.arms import clusters_of, read_results
from manyturn.analysis.contrasts import ALPHA, Contrast, contrast_arms, differences, is_worse
from manyturn.analysis.phrases import arm_labels, contrast_sentence, counted
from manyturn.analysis.report import Analysis
from manyturn.core.episodes import Arm
from manyturn.core.errors import InputError
from manyturn.stats import paired_difference

# What may differ between two arms that are set against each other, the closest match first.
_TOLERATED = (
    set[str](),
    {"settings"},
    {"settings", "model"},
    {"settings", "context"},
    {"settings", "model", "context"},
)


def compare_runs(path_a: Path, path_b: Path) -> Analysis:
    """Each contrast is an arm of the second run minus its counterpart in the first."""
    in_a, in_b = read_results(path_a), read_results(path_b)
    results = in_a + in_b
    arms = [result.arm for result in results]
    pairs = _match(arms, len(in_a))
    if not pairs:
        raise InputError(
            f"No arm of {path_b} has one clear counterpart in {path_a}. "
            "Run both with the same protocols, and change one thing between them."
        )
    labels = [
        f"{'A' if index < len(in_a) else 'B'}: {label}"
        for index, label in enumerate(arm_labels(arms))
    ]
    contrasts = contrast_arms(results, pairs)
    lead = min(contrasts, key=lambda each: (not is_worse(each), each.delta), default=None)
    if lead:
        subject = f"Under {arms[lead.b].protocol}, {path_b}"
        headline = contrast_sentence(lead, subject, f"in A ({path_a})", "in B")
    elif all(result.scores for result in results):
        raise InputError(f"{path_a} and {path_b} share no task id. Run both on the same tasks.")
    else:
        headline = "No task was scored in both runs, so there is nothing to compare."
    paths = [path_a] * len(in_a) + [path_b] * len(in_b)
    notes = list(_notes(labels, contrasts))
    return Analysis(results, paths, labels, contrasts, lead, headline, notes)


def untested(analysis: Analysis) -> list[str]:
    """The arms of the first run under whose protocol nothing was compared."""
    protocols = {analysis.arms[each.a].arm.protocol for each in analysis.contrasts}
    first = analysis.paths[0]
    return [
        label
        for label, result, path in zip(analysis.labels, analysis.arms, analysis.paths, strict=True)
        if path == first and result.arm.protocol not in protocols
    ]


def could_fail(analysis: Analysis) -> bool:
    """Whether there are enough tasks for a fall from 100 to 0 to count as evidence."""

    def p_of_total_loss(contrast: Contrast) -> float:
        clusters = clusters_of(task for task, _ in contrast.pairs)
        p = paired_difference([[1.0]] * len(clusters), [[0.0]] * len(clusters), clusters).p
        return 1.0 if p is None else p

    return all(
        p_of_total_loss(each) * len(analysis.contrasts) < ALPHA for each in analysis.contrasts
    )


def _match(arms: Sequence[Arm], first_of_b: int) -> list[tuple[int, int]]:
    """Give each arm of B the one arm of A that is closest to it, if there is just one."""
    if len(arms) == 2 and first_of_b == 1:
        return [(0, 1)]
    pairs = []
    for b in range(first_of_b, len(arms)):
        for tolerated in _TOLERATED:
            if close := [
                a for a in range(first_of_b) if differences(arms[a], arms[b]) <= tolerated
            ]:
                pairs += [(close[0], b)] if len(close) == 1 else []
                break
    return pairs


def _notes(labels: Sequence[str], contrasts: Sequence[Contrast]) -> Iterator[str]:
    compared = {index for each in contrasts for index in (each.a, each.b)}
    if alone := [label for index, label in enumerate(labels) if index not in compared]:
        yield f"Not compared, for want of one counterpart with the same tasks: {'; '.join(alone)}."
    changed = {a.id for each in contrasts for a, b in each.pairs if a.version != b.version}
    if changed:
        yield (
            f"The text, answer or scorer of {counted(len(changed), 'task')} differs between the "
            f"runs (such as {min(changed)}). They are paired by id all the same."
        )
