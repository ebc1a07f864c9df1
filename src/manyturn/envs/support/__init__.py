"""A shop's customer service, under a written policy."""

from collections.abc import Callable
from typing import Any

from manyturn.core.registry import register
from manyturn.envs.generating import task_sets
from manyturn.envs.support.conversation import support
from manyturn.envs.support.drawing import draw_case
from manyturn.envs.support.scoring import SupportScorer
from manyturn.envs.support.shop import shop_tools

_SUMMARY = "Serve a shop's customer with tools, under a policy that the tools do not enforce."

TASKS: dict[str, Callable[..., Any]] = {"support": task_sets("support", _SUMMARY, draw_case)}
PROTOCOLS: dict[str, Callable[..., Any]] = {"support": support}
TOOLS: dict[str, Callable[..., Any]] = {"support": shop_tools}

register("scorers", "support")(SupportScorer)  # The built-in scorers cannot import environments.
