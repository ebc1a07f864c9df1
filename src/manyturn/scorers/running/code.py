"""The `code` scorer."""

from dataclasses import dataclass, field

import msgspec
from msgspec import Struct

from manyturn.core.episodes import Score
from manyturn.core.errors import InputError
from manyturn.core.hashing import derive_seed
from manyturn.core.messages import Json
from manyturn.core.tasks import Task
from manyturn.core.text import printable
from manyturn.sandbox.command import Limits, SandboxError
from manyturn.sandbox.process import StoppedError, require_sandbox, sandboxed
from manyturn.scorers.adapter import required_answer
from manyturn.scorers.running.programs import find_program, with_name
from manyturn.scorers.running.testcode import Tests, read_tests
from manyturn.scorers.running.trial import Megabytes, RunningScorer, Seconds, Trial

MAX_EXTRACTED_CHARS = 10_000

_STOPS = {"time": "It ran out of time.", "exit": "It exited or crashed before the tests ended."}


def code(
    *, timeout_s: Seconds = 5.0, memory_mb: Megabytes = 1024, any_name: bool = False
) -> RunningScorer:
    """The reply's Python passes the tests that the answer holds, in the sandbox.

    With `any_name`, the one function that the tests call may have another name in the reply.
    """
    return _Code(Limits(timeout_s, memory_mb), any_name)


class _Failure(Struct, frozen=True):
    test: str
    kind: str
    line: int
    detail: str


@dataclass(slots=True)
class _Outcome:
    checks: int
    functions: int
    passed: int = 0
    failures: list[_Failure] = field(default_factory=list)
    load_error: str = ""
    end: str = ""

    @property
    def total(self) -> int:
        return self.checks + self.functions

    @property
    def right(self) -> bool:
        return self.end == "finished" and 0 < self.passed == self.total


@dataclass(frozen=True, slots=True)
class _Code(RunningScorer):
    limits: Limits
    any_name: bool
    language = "python"

    def check(self, task: Task) -> None:
        names = _tests(required_answer(task)).names
        if self.any_name and len(names) > 1:
            raise InputError(
                f"any_name needs tests that use one name of the reply, and these use {len(names)}."
            )
        if examples := task.meta.get("examples"):
            _tests(examples)
        require_sandbox()

    async def run(self, task: Task, reply: str) -> Trial:
        tests = _tests(required_answer(task))
        if (program := find_program(reply, tests.names)) is None:
            return Trial(Score(0.0, metrics={"tests_passed": 0.0}))
        outcome = await self._test(program, tests)
        share = outcome.passed / max(outcome.total, 1)
        extracted = printable(program[:MAX_EXTRACTED_CHARS])
        score = Score(float(outcome.right), extracted, {"tests_passed": share})
        return Trial(score, share, _feedback(outcome, program))

    async def examples(self, task: Task, reply: str) -> str:
        if not (source := task.meta.get("examples")):
            return ""
        # A sandbox of its own, so that what the code returns here cannot quote a hidden test.
        tests = _tests(source)
        failures = (await self._test(find_program(reply, tests.names) or "", tests)).failures
        return next((printable(f"This fails:\n{f.test}\n({f.detail})") for f in failures), "")

    async def _test(self, program: str, tests: Tests) -> _Outcome:
        outcome = _Outcome(sum(role == "check" for _, role in tests.statements), tests.functions)
        job = {
            "code": with_name(program, min(tests.names)) if self.any_name else program,
            "statements": tests.statements,
            "names": sorted(tests.names),
            "modules": sorted(tests.modules),
            "seconds": self.limits.seconds,
            "seed": derive_seed(tests.statements),
        }
        async with sandboxed("checks", self.limits) as sandbox:
            await sandbox.send(job)
            try:
                while not outcome.end:
                    _note(outcome, await sandbox.receive())
            except StoppedError as stop:
                outcome.end = "time" if stop.timed_out else "exit"
        if outcome.end == "finished" and not outcome.total:
            raise InputError("None of the tests was run. Take away their marks to skip.")
        return outcome


def _tests(answer: Json) -> Tests:
    parts = answer if isinstance(answer, list) else [answer]
    if not all(isinstance(part, str) for part in parts):
        raise InputError("The tests must be Python code, as one text or a list of texts.")
    return read_tests("\n".join(parts))


def _note(outcome: _Outcome, message: Json) -> None:
    match message:
        case {"passed": _}:
            outcome.passed += 1
        case {"failure": failure}:
            outcome.failures.append(msgspec.convert(failure, _Failure))
        case {"collected": count}:
            outcome.functions = count
        case {"load_error": text}:
            outcome.load_error = printable(text)
        case {"end": reason}:
            outcome.end = reason
        case _:
            raise SandboxError(f"The tests could not be run: {printable(message['fault'])}")


def _feedback(outcome: _Outcome, program: str) -> str:
    """Once the code has met the tests, any text of its own could quote them, so none is given."""
    if outcome.load_error:
        return f"Your code does not load. {outcome.load_error}"
    lines = program.count("\n") + 1
    raised = next((each for each in outcome.failures if 0 < each.line <= lines), None)
    parts = [
        f"Your code passes {outcome.passed} of {outcome.total} tests.",
        f"It raised {raised.kind} at line {raised.line}." if raised else "",
        _STOPS.get(outcome.end, ""),
    ]
    return " ".join(filter(None, parts))
