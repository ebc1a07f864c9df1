"""The `sql` scorer."""

import contextlib
import re
import sqlite3
from dataclasses import dataclass
from typing import TypeAlias

import msgspec
from msgspec import Struct

from manyturn.core.episodes import Score
from manyturn.core.errors import InputError
from manyturn.core.tasks import Task
from manyturn.core.text import printable
from manyturn.sandbox.command import Limits, SandboxError
from manyturn.sandbox.process import StoppedError, require_sandbox, sandboxed
from manyturn.scorers.adapter import required_answer
from manyturn.scorers.running.fences import MAX_REPLY_CHARS, fenced_blocks
from manyturn.scorers.running.trial import RunningScorer, Seconds, Trial

_Cell: TypeAlias = str | int | float | bool | None
_Tables: TypeAlias = dict[str, list[list[_Cell] | dict[str, _Cell]]]

_TOKEN = re.compile(
    r"""'[^']*'?|"[^"]*"?|`[^`]*`?|\[[^\]]*\]?|--[^\n]*|/\*.*?(?:\*/|\Z)|\w+|[();]""", re.DOTALL
)
_OPENS = r"(?:SELECT\b|WITH\s+(?:RECURSIVE\s+)?\w+\s*(?:\([^()]*\)\s*)?AS\s*\()"
_QUERY = re.compile(_OPENS, re.IGNORECASE)
_CLAUSE = r"(?:FROM|WHERE|JOIN|GROUP|ORDER|HAVING|LIMIT|UNION)\b"
_PROSE = rf"\n[ \t\r]*+\n(?!{_CLAUSE})|\n(?!(?i:{_CLAUSE}))[A-Z][a-z]+ [a-z]"
_IN_PROSE = re.compile(
    rf"(?:\b(?={_OPENS})|^[ \t]*+(?=(?i:{_OPENS})))(?s:.+?)(?=[;`]|</|:$|{_PROSE}|\Z)", re.M
)
_LANGUAGES = ("sql", "sqlite", "sqlite3", "mysql", "postgres", "postgresql")
_CHECK_STEPS = 100_000


def sql(*, timeout_s: Seconds = 5.0) -> RunningScorer:
    """The reply's query gives the rows of the answer's, on the task's schema and rows in SQLite."""
    return _Sql(Limits(timeout_s))


class _Database(Struct):
    schema: str
    rows: _Tables | list[_Tables] = {}


@dataclass(frozen=True, slots=True)
class _Sql(RunningScorer):
    limits: Limits
    language = "sql"

    def check(self, task: Task) -> None:
        _compile(_database(task).schema, _reference(task))
        require_sandbox()

    async def run(self, task: Task, reply: str) -> Trial:
        if (query := _find_query(reply)) is None:
            return Trial(Score(0.0))
        database = _database(task)
        job = {
            "schema": database.schema,
            "rows": database.rows if isinstance(database.rows, list) else [database.rows],
            "reference": (reference := _reference(task)),
            "sorted_until": _end_of_order(reference),
            "query": query,
            "seconds": self.limits.seconds,
        }
        async with sandboxed("queries", self.limits) as sandbox:
            await sandbox.send(job)
            try:
                prepared = await sandbox.receive()
            except StoppedError:
                prepared = {"fault": "they ran out of time or memory"}
            if prepared != "prepared":
                cause = printable(prepared["fault"])
                raise InputError(f"The task's schema, rows or reference query failed ({cause}).")
            sandbox.restart_clock()
            try:
                result = await sandbox.receive()
            except StoppedError as stop:
                result = {"error": "It ran out of time." if stop.timed_out else "It crashed."}
        if "fault" in result:
            raise SandboxError(f"The query could not be graded: {printable(result['fault'])}")
        score = Score(float(result.get("right", False)), printable(query))
        if "error" in result:
            return Trial(score, 0.0, f"Your query fails: {printable(result['error'])}")
        count, shown = result["count"], result["shown"]
        head = f"Your query gives {count} row{'s' * (count != 1)}"
        head += ", starting with:" if count > len(shown) else ":" if shown else "."
        return Trial(score, result["overlap"], "\n".join([head, *shown]))


def _database(task: Task) -> _Database:
    try:
        database = msgspec.convert(task.meta, _Database)
    except msgspec.ValidationError as error:
        raise InputError(
            f"The scorer sql cannot read the task's database ({error}). Give `schema`, an SQL "
            'script, and optionally `rows`, as in {"pets": [[1, "Rex"]]}.'
        ) from error
    return _Database(database.schema, database.rows or {})


def _reference(task: Task) -> str:
    answer = required_answer(task)
    statements = _statements(answer) if isinstance(answer, str) else []
    if len(statements) != 1 or not _QUERY.match(statements[0]):
        raise InputError("The answer is not one SELECT query. Give the reference query.")
    return statements[0]


def _compile(schema: str, reference: str) -> None:
    """Find mistakes before the run. Outside the sandbox, only tables and views are made."""
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
        database.set_progress_handler(lambda: True, _CHECK_STEPS)
        shapes = [each for each in _statements(schema) if re.match(r"(?i)CREATE|ALTER|DROP", each)]
        if any(
            re.match(r"(?is)CREATE\s+(?!VIEW|INDEX).*\b(SELECT|USING|BEGIN)\b", s) for s in shapes
        ):
            return  # Making these would run something.
        for what, text in [
            *(("schema", each) for each in shapes),
            ("answer", f"EXPLAIN {reference}"),
        ]:
            try:
                database.execute(text)
            except (sqlite3.Error, ValueError) as error:
                if getattr(error, "sqlite_errorname", "") == "SQLITE_INTERRUPT":
                    return
                raise InputError(f"SQLite refuses the {what}: {error}. Correct it.") from error


def _find_query(reply: str) -> str | None:
    """The last block that holds a query. Several queries in it are passed on, and fail."""
    reply = reply[-MAX_REPLY_CHARS:]
    for block in reversed(fenced_blocks(reply, _LANGUAGES)):
        if queries := [each for each in _statements(block) if _QUERY.match(each)]:
            return ";\n".join(queries)
    if reply.strip().startswith(("SELECT", "select", "WITH", "with")) and reply.strip()[-1] == ";":
        return ";\n".join(_statements(reply))
    found = [each.strip() for each in _IN_PROSE.findall(reply)]
    # Prose speaks of selecting too, but seldom goes on to name a table.
    likely = [each for each in found if re.search(r"\bFROM\b|^select\b(?s:.*)\bfrom\b", each)]
    return (likely or found)[-1] if found else None


def _statements(script: str) -> list[str]:
    """Split at semicolons, and without comments."""
    script = _TOKEN.sub(lambda token: " " if token[0][:2] in ("--", "/*") else token[0], script)
    ends = [token.start() for token in _TOKEN.finditer(script) if token[0] == ";"]
    spans = zip([-1, *ends], [*ends, len(script)], strict=True)
    return [text for start, end in spans if (text := script[start + 1 : end].strip())]


def _end_of_order(query: str) -> int | None:
    """Where the outermost ORDER BY ends; `None` if there is none."""
    depth, sorts = 0, False
    for token in _TOKEN.finditer(query):
        depth += (token[0] == "(") - (token[0] == ")")
        if depth == 0 and sorts and token[0].upper() == "LIMIT":
            return token.start()
        sorts = sorts or (depth == 0 and token[0].upper() == "ORDER")
    return len(query) if sorts else None
