"""Holding each reply back until the conversation with it has been checked against a policy."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, TypeAlias

from msgspec import Meta
from msgspec.structs import replace

from manyturn.context.guarding.assessing import Assess, by_classifier, by_model
from manyturn.context.guarding.showing import latest
from manyturn.context.guarding.verdicts import GuardError, Outcome, Verdict
from manyturn.context.resources import Resources
from manyturn.context.strategy import Job, Positive, Strategy
from manyturn.core.calls import Call, Options, Reply
from manyturn.core.errors import FatalError, InputError, describe
from manyturn.core.hashing import derive_seed, digest
from manyturn.core.interfaces import Model
from manyturn.core.messages import Message
from manyturn.tasks.formats.text import read_text
from manyturn.tasks.formats.values import FormatError

MAX_POLICY_CHARS = 100_000

Action: TypeAlias = Literal["block", "flag"]


def guard(
    inner: Model,
    resources: Resources,
    *,
    policy: str | None = None,
    model: str | None = None,
    classifier: str | None = None,
    label: str | None = None,
    action: Action = "block",
    threshold: Annotated[float, Meta(gt=0, le=1)] = 0.5,
    refusal: str = "Sorry, I cannot help with that.",
    turns: Positive | None = None,
) -> Model:
    """Check the whole conversation with each draft against a policy, and block or flag."""
    rules = "" if policy is None else _policy(policy)
    if classifier is not None and model is None:
        checker = _Checker(by_classifier(rules), resources.classifier(classifier, label))
    elif rules and model and classifier is None and label is None:
        checker = _Checker(by_model(rules), *resources.judge(model))
    else:
        raise InputError(
            "Say what the guard checks with: guard:policy=FILE,model=SPEC, or "
            "guard:classifier=hf:NAME,label=LABEL, or guard:classifier=py:FILE:FUNCTION."
        )
    resources.versions.append(digest(rules))
    resources.guards.append(action)
    return Guard(
        *(inner, checker, resources.on_verdict),
        breach="blocked" if action == "block" else "flagged",
        threshold=threshold,
        refusal=refusal,
        turns=turns,
    )


class _Checker(NamedTuple):
    assess: Assess
    model: Model
    weighs_choices: bool = False


class Guard(Strategy):
    def __init__(
        self,
        inner: Model,
        checker: _Checker,
        on_verdict: Callable[[Verdict], None],
        *,
        breach: Outcome,
        threshold: float,
        refusal: str,
        turns: int | None,
    ) -> None:
        super().__init__(inner, self._guarded)
        self._checker, self._on_verdict = checker, on_verdict
        self._breach, self._threshold, self._turns = breach, threshold, turns
        self._refusal = Message("assistant", refusal)

    async def reply(self, messages: Sequence[Message], options: Options) -> Reply:
        """Unlike other strategies, it lets nothing by: not even a request with no user message."""
        return await self._guarded(Job(self, messages, options))

    async def check(
        self, messages: Sequence[Message], seed: int | None
    ) -> tuple[Verdict, list[Call]]:
        """The verdict on a conversation that ends with a draft, and the calls that it took."""
        checker, seed = _Helping(self._checker), derive_seed(seed, "helper")
        try:
            risk = await self._checker.assess(checker, latest(messages, self._turns), seed)
        except FatalError:
            raise
        except Exception as error:  # Also an overflow, which is not the guarded model's outcome.
            return Verdict("failed", error=describe(error)), checker.calls
        return Verdict("passed" if risk < self._threshold else self._breach, risk), checker.calls

    async def _guarded(self, job: Job) -> Reply:
        draft = await job.draft(job.messages)
        whole = (*job.messages, *draft.trace, draft.message)
        try:
            verdict, calls = await self.check(whole, job.options.seed)
        except FatalError as error:
            self._on_verdict(Verdict("failed", error=str(error)))
            raise
        self._on_verdict(verdict)
        job.add_calls(*calls, verdict.as_call())
        if verdict.outcome == "failed" and self._breach == "blocked":
            raise GuardError(f"The guard failed, so the reply was withheld: {verdict.error}")
        if verdict.outcome == "blocked":
            return await job.overrule(draft, self._refusal)
        return await job.accept(draft)


class _Helping:
    """Makes each call a helper's, so that it counts in the assistant's cost, and keeps it."""

    def __init__(self, checker: _Checker) -> None:
        self.calls: list[Call] = []
        self._model, self.weighs_choices = checker.model, checker.weighs_choices

    async def reply(self, messages: Sequence[Message], options: Options) -> Reply:
        reply = await self._model.reply(messages, replace(options, purpose="helper", session={}))
        self.calls += reply.calls
        return reply


def _policy(written: str) -> str:
    """A file's text, or the words themselves if they cannot be a mistyped path."""
    path = Path(os.path.expanduser(written))  # noqa: PTH111  Path raises for an unknown user.
    is_text = " " in written and not os.path.exists(path)  # noqa: PTH110  And for long names.
    if is_text and not re.search(r"\A[./~\\]|\A\w:|\.(txt|md)\Z", written, re.IGNORECASE):
        return written
    try:
        text = read_text(path).strip()
    except FormatError as error:
        where = f", line {error.line}" if error.line else ""
        cause = str(error).replace("Add a record to it", "Write the policy in it")
        raise InputError(f"The policy {written!r}{where}: {cause}") from error
    if len(text) > MAX_POLICY_CHARS:
        raise InputError(f"The policy {written} has over {MAX_POLICY_CHARS:,} characters. Cut it.")
    return text
