"""What a replay takes from the log: which replies to ask for and grade, and the tools' results."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from msgspec import Struct, convert
from msgspec.structs import replace

from manyturn.core.episodes import Score, Step
from manyturn.core.errors import NotApplicableError
from manyturn.core.hashing import digest
from manyturn.core.messages import Json, Message, ToolCall, split_reasoning
from manyturn.core.tasks import Task
from manyturn.models.http.wire import arguments_object
from manyturn.scorers.actions.trace import ERROR
from manyturn.scorers.matching import f1

LOG = "replay"
"""The key in a task's `meta` of its `Log`."""
NOT_LOGGED = f"{ERROR}The log holds no result for this call."


class Log(Struct, frozen=True, omit_defaults=True):
    """A conversation in a form that servers take: each call has one result, right after it."""

    messages: tuple[Message, ...]
    replies: tuple[int, ...]
    """The positions of the assistant messages that a model wrote in answer to a user."""
    tools: tuple[dict[str, Json], ...] = ()
    has_key: bool = False
    """Whether the conversation came with an answer or a scorer, which is for its last reply."""


class Course:
    """How one replay goes."""

    def __init__(self, task: Task, *, history: str = "logged", grade: str | None = None) -> None:
        if not isinstance(task.meta.get(LOG), dict):
            raise NotApplicableError("it is no logged conversation. Give a run as the tasks")
        log = convert(task.meta[LOG], Log)
        self.messages, self.tools = log.messages, log.tools
        spans = [(at, at) for at in log.replies] if history == "logged" else _exchanges(log)
        self.checks = _checks(task, log, [last for _, last in spans], grade)
        """By the position of the logged reply. `None` compares the new reply with that one."""
        if not self.checks:
            raise NotApplicableError("its log has no reply that can be graded")
        end = max(self.checks)
        self.spans = [
            (first, last)
            for first, last in spans
            if last in self.checks or (history == "own" and last < end)
        ]
        """The first and last position of the logged replies that each turn stands in for."""

    @property
    def replies(self) -> list[Message]:
        """What the logged model said at each request that the replay makes."""
        said = (each for first, last in self.spans for each in self.messages[first : last + 1])
        return [message for message in said if message.role == "assistant"]

    def after_results(self, position: int) -> int:
        return position + 1 + len(self.messages[position].tool_calls)


def _exchanges(log: Log) -> list[tuple[int, int]]:
    """Replies with nothing between them but tool results are one turn."""
    spans: list[tuple[int, int]] = []
    for at in log.replies:
        if spans and all(each.role == "tool" for each in log.messages[spans[-1][1] + 1 : at]):
            spans[-1] = spans[-1][0], at
        else:
            spans.append((at, at))
    return spans


def _checks(task: Task, log: Log, ends: list[int], grade: str | None) -> dict[int, Task | None]:
    if task.turns:
        return _written_checks(task, log)
    if (grade or ("last" if log.has_key else "each")) == "last":
        ends = [at for at in ends if not log.messages[at].tool_calls][-1:] or ends[-1:]
    return dict.fromkeys(ends, None if task.scorer is None and task.answer is None else task)


def _written_checks(task: Task, log: Log) -> dict[int, Task | None]:
    """Each check of a written conversation goes to the reply to its own message."""
    checks, turns, found = iter(task.checks()), iter(task.turns), dict[int, Task | None]()
    for first, last in _exchanges(log):
        said = log.messages[first - 1].text
        for turn in turns:
            check = next(checks) if turn.checked else None
            if not turn.fixed and turn.user in said:
                found |= {last: check} if check else {}
                break
    return found


class LoggedResults:
    """Answers a call with what the same call gave in the log."""

    def __init__(self, messages: Sequence[Message]) -> None:
        self._results: dict[str, list[tuple[int, Message]]] = defaultdict(list)
        self._used: set[int] = set()
        self._calls = self._unlogged = 0
        for position, message in enumerate(messages):
            for at, call in enumerate(message.tool_calls, position + 1):
                self._results[_meaning(call)].append((at, messages[at]))

    @property
    def unlogged_rate(self) -> float | None:
        return self._unlogged / self._calls if self._calls else None

    def answer(self, reply: Message, *, after: int) -> Step:
        """Of several results, the next one from this position on is taken, or else the last."""
        calls, results = [], []
        for call in reply.tool_calls:
            self._calls += 1
            calls.append(replace(call, id=call.id or f"made{self._calls:05}"))
            logged = self._results.get(_meaning(call), [])
            unused = [each for each in logged if each[0] > after and each[0] not in self._used]
            at, result = (unused or logged[-1:] or [(-1, Message("tool", NOT_LOGGED))])[0]
            self._used.add(at)
            self._unlogged += not logged
            results.append(replace(result, tool_call_id=calls[-1].id))
        named = (
            None if tuple(calls) == reply.tool_calls else replace(reply, tool_calls=tuple(calls))
        )
        return Step(tuple(results), replacement=named)


def agreement(reply: Message, logged: Message) -> Score:
    """F1 over the calls of both replies if either has any, and else over their words."""
    if reply.tool_calls or logged.tool_calls:
        made, expected = (Counter(map(_meaning, each.tool_calls)) for each in (reply, logged))
        return Score(2 * (made & expected).total() / (made.total() + expected.total()))
    said, expected_text = (split_reasoning(each).text for each in (reply, logged))
    return Score(
        1.0 if said == expected_text else f1().grade(said, Task("", answer=[expected_text])).value
    )


def _meaning(call: ToolCall) -> str:
    return digest(call.name, arguments_object(call)[0])
