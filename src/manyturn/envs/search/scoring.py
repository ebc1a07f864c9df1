"""The `search` scorer."""

from collections.abc import Sequence

from manyturn.core.episodes import Score
from manyturn.core.errors import InputError
from manyturn.core.messages import Json, Message
from manyturn.core.tasks import Task
from manyturn.envs.dialogue import with_metrics
from manyturn.scorers.naming import contains


class SearchScorer:
    """As `contains`, with figures on what the search tool was asked and what it found."""

    def check(self, task: Task) -> None:
        contains().check(task)
        _needed(task)

    async def score(self, task: Task, messages: Sequence[Message], state: Json) -> Score:
        score = await contains().score(task, messages, state)
        if not isinstance(state, dict) or not state.keys() >= {"searches", "found"}:
            return score
        needed = _needed(task)
        share = len(needed.intersection(state["found"])) / len(needed) if needed else None
        return with_metrics(score, searches=state["searches"], documents_found=share)


def _needed(task: Task) -> set[str]:
    documents = task.meta.get("documents") or []
    names = [documents] if isinstance(documents, str) else documents
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise InputError("meta.documents must list the paths of files, from the searched folder.")
    return {name.replace("\\", "/").removeprefix("./") for name in names}
