"""Pairs of whole episodes, which need no model."""

from itertools import islice
from pathlib import Path

from manyturn.data.pairing.shelf import ALIKE, Shelf, novel_wording, scored_episodes
from manyturn.data.sifting import RejectedError, Tally
from manyturn.runs.derived import open_derived
from manyturn.runs.preferences import by_task, matched, score_of, tied
from manyturn.runs.reader import read_episodes

CHECKS = {"tie": "a tie"} | ALIKE


def pair_episodes(run: Path, out: Path, limit: int | None, tally: Tally) -> None:
    arms = {each.arm.id: each.arm for each in scored_episodes(run)}
    with open_derived(out, run) as store:
        shelf, kept = Shelf(store, run, list(arms.values())), set[str]()
        pairs = (pair for episodes in by_task(read_episodes(run)) for pair in matched(episodes))
        for pair in islice(pairs, limit):
            assert pair.chosen.task is not None
            try:
                if tied(pair):
                    raise RejectedError("tie", f"both scored {score_of(pair.chosen):.3g}")
                shelf.save(novel_wording(pair, kept), pair)
                tally.kept += 1
            except RejectedError as rejection:
                tally.rejections.add(pair.chosen.task.id, rejection.fault)
        shelf.keep_only(kept)
