"""The scorer `suite`: the grading that belongs to one benchmark."""

from collections.abc import Callable

from manyturn.core.errors import InputError, suggest
from manyturn.core.interfaces import Scorer
from manyturn.suites import (
    humaneval,
    lost_in_conversation,
    mathchat,
    mt_bench,
    mt_eval,
    mtrag,
    structflowbench,
)
from manyturn.suites.judged import no_judge

_PLAIN: dict[str, Callable[[], Scorer]] = {
    "humaneval": humaneval.Grader,
    "lost-in-conversation": lost_in_conversation.Grader,
    "mt-eval": mt_eval.by_rule,
    "mtrag": mtrag.by_overlap,
}
_JUDGED: dict[str, Callable[[str], Scorer]] = {
    "mathchat": mathchat.Grader,
    "mt-bench": mt_bench.Grader,
    "mt-eval": mt_eval.Grader,
    "mtrag": mtrag.Grader,
    "structflowbench": structflowbench.Grader,
}


def suite(name: str, /, *, judge: str | None = None) -> Scorer:
    """A public suite's own grading, which its tasks name by themselves: suite:NAME."""
    if judge and name in _JUDGED:
        return _JUDGED[name](judge)
    if name in _PLAIN:
        return _PLAIN[name]()
    if name in _JUDGED:
        raise no_judge(name)
    raise InputError(f"No suite {name!r} has a scorer. {suggest(name, _PLAIN | _JUDGED)}")
