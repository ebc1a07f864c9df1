"""Questions that take several searches of a set of documents."""

from collections.abc import Callable
from typing import Any

from manyturn.core.registry import register
from manyturn.envs.generating import task_sets
from manyturn.envs.search.questions import draw_question
from manyturn.envs.search.scoring import SearchScorer
from manyturn.envs.search.toolbox import search

_SUMMARY = "Questions that take a chain of searches in a corpus of made-up places."

TASKS: dict[str, Callable[..., Any]] = {"search": task_sets("search", _SUMMARY, draw_question)}
PROTOCOLS: dict[str, Callable[..., Any]] = {}
TOOLS: dict[str, Callable[..., Any]] = {"search": search}

register("scorers", "search")(SearchScorer)  # The built-in scorers cannot import environments.
