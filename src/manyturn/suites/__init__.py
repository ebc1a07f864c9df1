"""Public benchmarks. Each reads its makers' own files and returns tasks."""

from collections.abc import Callable, Sequence

from manyturn.core.registry import register
from manyturn.core.tasks import Task
from manyturn.suites import (
    bfcl,
    gsm8k,
    humaneval,
    ifeval,
    lost_in_conversation,
    mathchat,
    mt_bench,
    mt_eval,
    mtrag,
    structflowbench,
    tau2,
)
from manyturn.suites.scorer import suite

SUITES: dict[str, Callable[..., Sequence[Task]]] = {
    "lost-in-conversation": lost_in_conversation.lost_in_conversation,
    "gsm8k": gsm8k.gsm8k,
    "humaneval": humaneval.humaneval,
    "ifeval": ifeval.ifeval,
    "mt-bench": mt_bench.mt_bench,
    "mt-eval": mt_eval.mt_eval,
    "structflowbench": structflowbench.structflowbench,
    "mtrag": mtrag.mtrag,
    "mathchat": mathchat.mathchat,
    "bfcl": bfcl.bfcl,
    "tau2": tau2.tau2,
}

register("scorers", "suite")(suite)  # The table of scorers is a layer below, and cannot import it.
