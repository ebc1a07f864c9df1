"""What training did, where it was measured on held-out examples and not on tasks."""

from pathlib import Path
from statistics import fmean

from manyturn.analysis.arms import clusters_of
from manyturn.analysis.contrasts import AFTER, BEFORE
from manyturn.analysis.phrases import counted, points
from manyturn.runs.reader import read_arms
from manyturn.runs.summary import Summary
from manyturn.stats import clustered_t, paired_difference

LIKELIHOOD, PREFERENCE = "likelihood", "preference"


def held_out_sentence(run: Path) -> str | None:
    """The result, if it was measured on examples. Each task counts once."""
    arms = read_arms(run)
    if [each.arm.id for each in arms] != [BEFORE, AFTER]:
        return None
    is_loss, tasks = arms[0].arm.protocol == LIKELIHOOD, list(arms[0].summaries)

    def figure(each: Summary) -> float:
        return each.metrics["loss"] if is_loss else each.score or 0.0

    before, after = (
        [list(map(figure, arm.summaries[task].values())) for task in tasks] for arm in arms
    )
    clusters = clusters_of(tasks)
    old, new = (fmean(map(fmean, each)) for each in (before, after))
    if is_loss:
        changes = [fmean(b) - fmean(a) for a, b in zip(before, after, strict=True)]
        ends = [f"{end:+z.3f}" for end in clustered_t(changes, clusters).interval or ()]
        words = f"loss went from {old:.3f} to {new:.3f} nats a token"
    else:
        interval = paired_difference(before, after, clusters).interval
        ends = [points(end, signed=True) for end in interval or ()]
        words = f"preference accuracy went from {points(old)} to {points(new)}"
    words += f" (95% interval of the change {' to '.join(ends)})" if ends else ""
    return f"Held-out {words}, on {counted(sum(map(len, before)), 'example')}."
