"""The pairs of `ask-or-act`: one request, once complete and once lacking a fact."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

from manyturn.core.errors import InputError
from manyturn.core.specs import spec_name
from manyturn.core.tasks import Task
from manyturn.scorers.actions.asking import should_act

log = logging.getLogger("manyturn")

_REMEDY = "Give the same `cluster` to one task whose answer is act and one whose answer is ask."


def whole_pairs(tasks: Sequence[Task]) -> Sequence[Task]:
    """Leave out half pairs, with which always asking, or always acting, would beat one half."""
    halves: dict[tuple[str | None, str], dict[bool, list[str]]] = defaultdict(dict)
    for task in tasks:
        # A written conversation may hold both halves: it asks, and once answered it acts.
        pair = task.cluster, "" if task.cluster else task.id
        for check in task.checks():
            if check.scorer and spec_name(check.scorer).lower() == "ask-or-act":
                halves[pair].setdefault(should_act(check), []).append(task.id)
    lone = {name for pair in halves.values() if len(pair) < 2 for name in chain(*pair.values())}
    if len(lone) == len(tasks):
        raise InputError(f"ask-or-act needs pairs, and these tasks hold none. {_REMEDY}")
    if lone:
        log.warning(
            f"{len(lone)} of the tasks are half a pair, and are left out: {min(lone)!r} is one. "
            f"{_REMEDY}"
        )
    return [task for task in tasks if task.id not in lone] if lone else tasks
