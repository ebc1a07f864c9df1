"""Putting a docket to a judge, and keeping each verdict as it comes."""

import uuid
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from manyturn.analysis.judging.docket import Case, Docket, Group
from manyturn.analysis.judging.parts import Part, matched, parts_of
from manyturn.core.calls import Call, Options, Reply, Usage
from manyturn.core.episodes import Episode
from manyturn.core.errors import FatalError, describe
from manyturn.core.gathering import all_of
from manyturn.core.hashing import digest
from manyturn.core.interfaces import Model
from manyturn.core.messages import Message
from manyturn.runs.budget import Budget, tokens_of
from manyturn.runs.conversations import LIVE
from manyturn.runs.findings import read_findings, save_findings
from manyturn.runs.judging import Overheard
from manyturn.runs.player import OnReply
from manyturn.runs.progress import Progress
from manyturn.runs.reader import episode_reader
from manyturn.runs.recording import Recorder, reply_with_calls
from manyturn.runs.runner import Outcome, Runner
from manyturn.runs.store import Slot, Store, open_store
from manyturn.runs.verdicts import Mark, Verdict, verdict_kind
from manyturn.scorers.judging import compare, grade
from manyturn.scorers.judging.scorer import PROMPTS_VERSION, JudgeModel


class Sitting:
    """One judge and one docket. `verdicts` has those of earlier commands too."""

    def __init__(self, docket: Docket, judge: JudgeModel) -> None:
        self.docket, self.judge = docket, judge
        self._salt = uuid.uuid4().hex
        self._kinds = {
            group: self._kind(group) for group in sorted({c.group for c in docket.cases})
        }
        kinds = set(self._kinds.values())
        stored = {kind: read_findings(docket.run, kind, Verdict) for kind in kinds}
        self.verdicts: dict[Case, Verdict] = {
            case: verdict
            for case in docket.cases
            if (verdict := stored[self._kinds[case.group]].get(case.slot))
        }

    async def hear(
        self, cases: Sequence[Case], concurrency: int, budget: Budget, progress: Progress
    ) -> None:
        """Judge those that have no score yet, the ones that failed before last."""
        due = [case for case in cases if case not in self.verdicts]
        due += [case for case in cases if case in self.verdicts and self.verdicts[case].problem]
        with open_store(self.docket.run) as store, episode_reader(self.docket.run) as read:
            # A report shows the verdicts that were saved last, which these are from now on.
            for kind, case in {self._kinds[case.group]: case for case in self.verdicts}.items():
                save_findings(store, kind, {case.slot: self.verdicts[case]})
            shared, forgetful = Recorder(store, budget), _WithoutPrompts(self.judge.model)

            async def decide(case: Case, _: OnReply) -> Outcome:
                # A judge may quote what it reads, so its replies go with an erased conversation.
                is_live = self.docket.arms[case.group.arm].protocol == LIVE
                recorder = Recorder(store.owned_by(case.ref.id), budget) if is_live else shared
                model = recorder.wrap(forgetful, self.judge.version, "")
                return await self._decide(store, read, model, case)

            await Runner(decide, concurrency, budget, progress).run(due, total=len(cases))

    async def _decide(
        self, store: Store, read: Callable[[Slot], Episode], model: Model, case: Case
    ) -> Outcome:
        rubric, calls = self.docket.rubric, list[Call]()
        own, mark = parts_of(read(case.slot), rubric), partial(self._mark, Overheard(model, calls))
        rival = parts_of(read(case.rival), rubric) if case.rival else None
        try:
            work = map(mark, own) if rival is None else (mark(*two) for two in matched(own, rival))
            marked = await all_of(work)
            problems = [problem for _, problem in marked if problem] if marked else ["no reply"]
        except FatalError:
            raise
        except Exception as error:
            marked, problems = [], [describe(error)]
        costs = [call.usage.cost_usd if call.usage else None for call in calls]
        verdict = Verdict(
            f"judge:model=[{self.judge.spec}],rubric={rubric.name}",
            tuple(each for each, _ in marked),
            problems[0] if problems else "",
            sum(map(tokens_of, calls)),
            None if None in costs else sum(filter(None, costs)),
        )
        save_findings(store, self._kinds[case.group], {case.slot: verdict})
        self.verdicts[case] = verdict
        return Outcome(verdict.tokens, verdict.problem or None)

    async def _mark(self, model: Model, part: Part, rival: Part | None = None) -> tuple[Mark, str]:
        rubric, task, salt = self.docket.rubric, part.task, self._salt
        if rival is None:
            result = await grade(model, rubric, part.messages, task, salt=salt)
        else:
            result = await compare(model, rubric, part.messages, rival.messages, task, salt=salt)
        said = tuple(answer.said for answer in result.answers)
        picks = tuple(answer.verdict or "" for answer in result.answers) if rival else ()
        length = part.length - (rival.length if rival else 0)
        return Mark(part.turn, result.score, result.value, length, said, picks), result.problem

    def _kind(self, group: Group) -> str:
        docket = self.docket
        version = digest(self.judge.version, docket.rubric.version, PROMPTS_VERSION)
        if group.against is None:
            return verdict_kind(version, docket.rubric.name)
        other = docket.arms[group.against]
        words = other.model, other.protocol, *[f"with {other.context}"] * (other.context != "none")
        return verdict_kind(version, f"{docket.rubric.name} against {' '.join(words)}", other.id)


class _WithoutPrompts:
    """Each prompt repeats a conversation, which the run holds already."""

    def __init__(self, model: Model) -> None:
        self._model = model

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    async def reply(self, messages: Sequence[Message], options: Options) -> Reply:
        reply = await reply_with_calls(self._model, messages, options)
        bare = (
            replace(call, messages=(), usage=call.usage or Usage(tokens_of(call), 0))
            for call in reply.calls
        )
        return Reply(reply.message, tuple(bare))
