"""Measure, diagnose, fix and train away what language models lose over many turns.

Public are the names in `__all__` here, in `manyturn.credit` and in `manyturn.stats`. Every other
module is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from manyturn.analysis.report import Report
    from manyturn.api import Run, aevaluate, atrain, evaluate, open_run, train
    from manyturn.context import with_context
    from manyturn.core.calls import Call, Options, Reply, Tokens, Usage
    from manyturn.core.episodes import Arm, Ending, Episode, Score, Step, Turn
    from manyturn.core.errors import (
        ContextOverflowError,
        FatalError,
        InputError,
        ManyturnError,
        ModelError,
        NotApplicableError,
    )
    from manyturn.core.interfaces import Env, Model, Scorer
    from manyturn.core.messages import Message, ToolCall
    from manyturn.core.registry import register
    from manyturn.core.rollout import rollout
    from manyturn.core.tasks import Decoy, ScriptTurn, Task
    from manyturn.envs.conformance import check_env
    from manyturn.models import load_model

    __version__: str

__all__ = [
    "Arm", "Call", "ContextOverflowError", "Decoy", "Ending", "Env", "Episode", "FatalError",
    "InputError", "ManyturnError", "Message", "Model", "ModelError", "NotApplicableError",
    "Options", "Reply", "Report", "Run", "Score", "Scorer", "ScriptTurn", "Step", "Task", "Tokens",
    "ToolCall", "Turn", "Usage", "aevaluate", "atrain", "check_env", "evaluate", "load_model",
    "open_run", "register", "rollout", "train", "with_context",
]  # fmt: skip

# Names are imported on first use, the lightest modules first, so that `--help` starts at once.
_HOMES = (
    "core.errors core.messages core.calls core.tasks core.episodes core.interfaces core.registry "
    "core.rollout models context envs.conformance api"
)

if not TYPE_CHECKING:

    def __getattr__(name):
        if name in ("credit", "stats"):
            return import_module(f"manyturn.{name}")
        if name == "__version__":
            return import_module("importlib.metadata").version("manyturn")
        for home in _HOMES.split() if name in __all__ else ():
            if name in (module := vars(import_module(f"manyturn.{home}"))):
                return globals().setdefault(name, module[name])
        raise AttributeError(f"module 'manyturn' has no attribute {name!r}")

    def __dir__():
        return [*__all__, "credit", "stats"]
