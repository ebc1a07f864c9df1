"""Scorers of programs, queries and calls that the model wrote."""

from collections.abc import Callable

from manyturn.core.interfaces import Scorer
from manyturn.scorers.running.code import code
from manyturn.scorers.running.sql import sql
from manyturn.scorers.written_calls import written_calls

SCORERS: dict[str, Callable[..., Scorer]] = {
    "code": code,
    "sql": sql,
    "written-calls": written_calls,
}
