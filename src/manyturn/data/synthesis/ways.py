"""The four ways to make conversations. Each makes a plan and a sieve, for a keeper to play."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs

from manyturn.context.resources import Resources
from manyturn.core.calls import Options
from manyturn.core.episodes import Episode
from manyturn.core.errors import InputError
from manyturn.core.hashing import digest
from manyturn.core.interfaces import Env
from manyturn.core.registry import Part
from manyturn.core.tasks import Task
from manyturn.data.sifting import Pace, Tally
from manyturn.data.synthesis import chats, documents, drafting, keeping, talking
from manyturn.data.synthesis.keeping import Check, Keeper, Sieve
from manyturn.envs.toolset import Toolset
from manyturn.runs.derived import DerivedStore, open_derived
from manyturn.runs.judging import Judges
from manyturn.runs.named_models import model_loader
from manyturn.runs.plan import Plan, make_plan
from manyturn.runs.recording import Recorder
from manyturn.runs.taskset import TaskSet, load_tasks
from manyturn.scorers import TaskScorer
from manyturn.scorers.judging.scorer import JudgeModel

MAX_COUNT = 1_000_000
MAX_TURNS = 200
BLUEPRINTS = 20

CHECKS = {
    "rollouts": {"score": "too low a score"} | keeping.CHECKS,
    "chat": talking.CHECKS | keeping.CHECKS,
    "documents": documents.CHECKS | talking.CHECKS | keeping.CHECKS,
    "blueprint": {"state": "not reaching the blueprint's state"} | keeping.CHECKS,
}

_DRAFT_TOKENS = 1000


@dataclass(frozen=True, slots=True, kw_only=True)
class Order:
    """What the caller asked for. The fields are the flags of the command."""

    source: str
    model: str
    out: Path
    options: Options
    repeats: int
    keep: int
    limit: int | None = None
    user: str | None = None
    context: str | None = None
    protocol: Sequence[str] | None = None
    tools: str | None = None
    scorer: str | None = None
    min_score: float | None = None
    trust: bool = False
    personas: Path | None = None
    system: str | None = None
    turns: int | None = None
    judge: str | None = None

    def __post_init__(self) -> None:
        if self.min_score is not None and not 0 <= self.min_score <= 1:
            raise InputError(f"min_score cannot be {self.min_score}. Give a number from 0 to 1.")
        if self.keep > self.repeats:
            raise InputError(f"keep cannot be {self.keep}, above repeats. Raise --repeats.")
        for name, most in {"limit": MAX_COUNT, "turns": MAX_TURNS}.items():
            if (getattr(self, name) or 0) > most:
                raise InputError(f"{name} cannot be {getattr(self, name)}. Give at most {most:,}.")


class Synthesis:
    """One command's work. Its tallies can be reported however the work ends."""

    def __init__(self, kind: str, order: Order, pace: Pace) -> None:
        self.conversations = Tally(CHECKS[kind])
        self.blueprints = Tally(drafting.CHECKS) if kind == "blueprint" else None
        self._kind, self._order, self._pace = kind, order, pace
        self._stack, self._resources = AsyncExitStack(), Resources()
        self._load = model_loader(self._stack)

    async def run(self) -> None:
        async with self._stack:
            self._stack.push_async_callback(self._resources.close)
            ways = (self._rollouts, self._chat, self._documents, self._blueprint)
            await dict(zip(CHECKS, ways, strict=True))[self._kind]()

    async def _rollouts(self) -> None:
        order, protocols = self._order, self._order.protocol or ()
        tasks = load_tasks(
            order.source,
            scorer=order.scorer,
            limit=order.limit,
            trust=order.trust,
            protocols=protocols,
        )
        await (tools := Toolset(order.tools)).check(tasks.by_version.values())
        plan = self._plan(tasks, protocols, tools, order.user)
        await self._keep(plan, self._open())

    async def _chat(self) -> None:
        order, path = self._order, Path(self._order.source).expanduser()
        topics, personas = chats.read_entries(path, "topic"), self._personas(chats.PERSONAS)
        count = order.limit or max(len(topics), len(personas) if order.personas else 0)
        tasks = _task_set(chats.chat_tasks(topics, personas, count, order.system), path)
        plan = self._plan(tasks, [chats.CHAT.protocol(order.turns or 4)], None, self._user)
        await self._keep(plan, self._open(), talking.check_ending)

    async def _documents(self) -> None:
        order, folder = self._order, Path(self._order.source).expanduser()
        seed, personas = order.options.seed or 0, self._personas([""])
        every = _task_set(documents.document_tasks(folder, personas, order.system, seed), folder)
        judge = JudgeModel.load(order.judge) if order.judge else None
        talk = documents.BY_JUDGE if judge else documents.BY_RULE
        protocol = talk.protocol(order.turns or 3, judge.version if judge else "")
        plan = self._plan(every.part(0, order.limit or MAX_COUNT), [protocol], None, self._user)
        store = self._open()
        if judge is None:
            return await self._keep(plan, store, talking.check_ending)
        recorded = Judges(Recorder(store, self._pace.budget), self._resources).recorded(judge)
        return await self._keep(plan, store, documents.judged_by(recorded))

    async def _blueprint(self) -> None:
        order, tools, options = self._order, Toolset(self._order.source), self._order.options
        count, personas = order.limit or BLUEPRINTS, self._personas([""])
        drafts = drafting.draft_tasks(count, personas, order.system, options.seed or 0)
        await drafting.check_tools(tools, drafts[0])
        origin, protocol = _task_set(drafts, "blueprint"), drafting.drafting(tools, drafts[0])
        self._plan(origin, [protocol], None, None)  # Refuses a bad --context, and the next line
        self._load(self._user)  # a bad --user, before anything is spent.
        room = options.max_tokens and max(options.max_tokens, _DRAFT_TOKENS)
        roomy, writer = structs.replace(options, max_tokens=room), self._load(order.model)
        plan, store = (
            make_plan(origin, [writer], [protocol], [], roomy, 1, Resources()),
            self._open(),
        )
        assert self.blueprints is not None
        proved = await drafting.Drafter(plan, store, self._pace).run(self.blueprints)
        if not proved:
            return

        async def check(episode: Episode) -> None:
            assert episode.task is not None
            proved[episode.task.id].check(episode)

        turns = order.turns or 10
        tasks = load_tasks(
            [proved[each.id].task(each, turns) for each in drafts if each.id in proved]
        )
        tasks = replace(tasks, source=origin.source)
        await self._keep(self._plan(tasks, (), tools, self._user), store, check)

    @property
    def _user(self) -> str:
        return self._order.user or self._order.model

    def _personas(self, usual: Sequence[str]) -> Sequence[str]:
        path = self._order.personas
        return chats.read_entries(path, "persona") if path else usual

    def _plan(
        self,
        tasks: TaskSet,
        protocols: Sequence[str | Part[Env]],
        tools: Toolset | None,
        user: str | None,
    ) -> Plan:
        order, contexts = self._order, [self._order.context or "none"]
        return make_plan(
            *(tasks, [self._load(order.model)], protocols, contexts, order.options, order.repeats),
            resources=self._resources,
            user=self._load(user) if user else None,
            tools=tools,
            usual=("sharded",),
        )

    def _open(self) -> DerivedStore:
        store = self._stack.enter_context(open_derived(self._order.out))
        keeping.refuse_foreign(store)
        return store

    async def _keep(self, plan: Plan, store: DerivedStore, check: Check | None = None) -> None:
        min_score = 1.0 if self._order.min_score is None else self._order.min_score
        sieve = Sieve(self._order.keep, min_score, check)
        await Keeper(plan, store, sieve, self._pace).run(self.conversations)


def _task_set(tasks: Sequence[Task], source: Path | str) -> TaskSet:
    origin = str(source.resolve()) if isinstance(source, Path) else source
    by_version = {digest(task): task for task in tasks}
    return TaskSet(by_version, TaskScorer(), origin, {task.id for task in tasks})
