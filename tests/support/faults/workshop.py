"""Every command that reads or writes a run, with inputs, a server, and its undisturbed result."""

import asyncio
import json
import re
import shutil
import threading
from contextlib import contextmanager
from functools import cache
from hashlib import sha256
from typing import NamedTuple

from aiohttp import web

import manyturn as mt
from support.fakes import add_up, sum_tasks, write_tasks
from support.faults.forked import Forked
from support.servers import completion, serving
from support.tiny_jobs import figures_in, tiny_recipe

CONCURRENCY = 4
# Times, and figures whose last digits depend on which calls shared a batch.
_UNSTEADY = "sampling_s", "update_s", "entropy", "sampler_gap"
_ASKS = f"--model MODEL --concurrency {CONCURRENCY}"


class Command(NamedTuple):
    words: str
    reads: str | None = None
    writes: str | None = None
    """The runs. `source.db` is there from the start."""
    calls_at_once: int = CONCURRENCY
    anew: bool = False
    """Whether it replaces its run with a new file."""


COMMANDS = {
    "eval": Command(f"eval tasks.jsonl {_ASKS} --out out.db", None, "out.db"),
    "replay": Command(f"eval logs.db {_ASKS} --out out.db", "logs.db", "out.db"),
    "tune": Command(f"tune tasks.jsonl {_ASKS} --context merge --out out.db", None, "out.db"),
    "import": Command("import logs.jsonl --out out.db", None, "out.db"),
    "judge": Command(f"judge source.db {_ASKS} --rubric consistency", None, "source.db"),
    "blame": Command(f"blame source.db {_ASKS} --samples 4 --limit 4", None, "source.db"),
    "guard": Command(
        "guard source.db --context guard:policy=policy.txt,model=[MODEL] --out out.db "
        f"--concurrency {CONCURRENCY}",
        *("source.db", "out.db"),
    ),
    "shard": Command(
        f"data shard prompts.jsonl {_ASKS} --check MODEL --out out.jsonl", None, "out.check.db"
    ),
    "synth": Command(f"data synth rollouts tasks.jsonl {_ASKS} --out out.db", None, "out.db"),
    "pairs": Command(
        f"data pairs source.db --from turns --samples 2 --limit 12 {_ASKS} --out out.db",
        *("source.db", "out.db"),
    ),
    "whole pairs": Command("data pairs source.db --out out.db", "source.db", "out.db"),
    "select": Command("data select source.db --out out.db", "source.db", "out.db", anew=True),
    "lessons": Command("data lessons source.db --model MODEL --out out.json", "source.db", None, 1),
    "report": Command("report source.db", "source.db"),
    "compare": Command("compare source.db source.db", "source.db"),
    "export": Command("export source.db --out out.jsonl", "source.db"),
    "train": Command("train grpo --out out SETTINGS", None, "out/rollouts.db"),
}


class Workshop:
    def __init__(self, home, tasks):
        self.home, self._tasks, self._inputs = home, tasks, home / "inputs"
        self.calls, self.settings = 0, []
        self.asked, self.held = threading.Event(), False
        self.undisturbed = cache(self._undisturbed)

    @contextmanager
    def open(self, *, training=False):
        with serving(self._handle, "/v1/chat/completions") as url:
            self.model = f"openai:m@{url}"
            self._write_inputs()
            if training:
                self._write_recipe()
            yield self

    def folder(self, like=None, *, under=None):
        """A new copy of the inputs, in place of the last."""
        folder = (under or self.home) / "trial"
        shutil.rmtree(folder, ignore_errors=True)
        return shutil.copytree(like or self._inputs, folder)

    def start(self, command, folder, **limits):
        words = command.words.replace("MODEL", self.model)
        return Forked(words.replace("SETTINGS", " ".join(self.settings)).split(), folder, **limits)

    def _undisturbed(self, command):
        folder, calls = self.home / sha256(command.words.encode()).hexdigest()[:8], self.calls
        ended = self.start(command, shutil.copytree(self._inputs, folder)).wait()
        assert ended.status == 0, ended
        return Undisturbed(
            folder, contents(folder), ended.cpu_s, self.calls - calls, bool(ended.out)
        )

    async def _handle(self, request):
        body = json.loads(await request.read())
        self.calls += 1
        self.asked.set()
        while self.held:
            await asyncio.sleep(0.01)
        return web.json_response(completion(_reply(body)))

    def _write_inputs(self):
        (folder := self._inputs).mkdir(parents=True)
        tasks = sum_tasks(self._tasks)
        prompts = (
            {"id": each["id"], "prompt": " ".join(each["shards"][::-1]), "answer": each["answer"]}
            for each in tasks
        )
        turn = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello."}]
        logs = (
            {"messages": [{"role": "system", "content": f"Shop {n}."}, *turn, *turn]}
            for n in range(10 * self._tasks)
        )
        for name, records in (("prompts", prompts), ("logs", logs)):
            (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, records)), "utf-8")
        write_tasks(folder / "tasks.jsonl", self._tasks)
        (folder / "policy.txt").write_text("Never name a pet.", "utf-8")
        for words in (
            "eval tasks.jsonl --model MODEL --protocol sharded --repeats 2 --out source.db",
            "import logs.jsonl --out logs.db",
        ):
            assert (ended := self.start(Command(words), folder).wait()).status == 0, ended

    def _write_recipe(self):
        from support.tiny_models import save_tiny_model

        (folder := self.home / "tiny").mkdir()
        save_tiny_model(folder / "model")
        recipe = tiny_recipe(Tiny(folder / "model"), folder, steps=6, save_every=2)
        recipe["rewards"].append(f"judge:model=[{self.model}],rubric=consistency")
        recipe |= {
            "rewards": json.dumps(recipe["rewards"], separators=(",", ":")),
            "held_out.tasks": recipe.pop("held_out")["tasks"],
            "optimiser.learning_rate": recipe.pop("optimiser")["learning_rate"],
            "concurrency": CONCURRENCY,
        }
        self.settings = [f"--set {key}={value}" for key, value in recipe.items()]


class Tiny(NamedTuple):
    folder: object


class Undisturbed(NamedTuple):
    folder: object
    contents: dict
    cpu_s: float
    calls: int
    prints: bool


def _reply(body):
    """It depends on the request alone, so a resumed command can be held to an undisturbed one."""
    said = [each["content"] for each in body["messages"] if each["role"] == "user"]
    lucky = sha256(json.dumps(body, sort_keys=True).encode()).digest()[0] % 3 > 0
    if label := re.search(r"GRADE-\w+", said[-1]):
        return f"{label[0]}: {'yes' if lucky else 'no'}"
    if said[0].startswith("<request>"):
        cats = re.search(r"\d+ cats", said[0])[0]
        return f"- How many pets have I?\n- I have {cats}.\n- I have 1 dog."
    if len(said) == 3 and not lucky:
        return "The answer is 0."
    return f"{'Well.' if lucky else 'Right.'} {add_up(said)}"


def contents(folder):
    """What a folder's files hold, but for times. Reading a run also recovers it from a kill."""
    found = {str(path.relative_to(folder)): episodes_in(path) for path in folder.rglob("*.db")}
    for path in filter(lambda path: path.is_file() and path.suffix != ".db", folder.rglob("*")):
        name = str(path.relative_to(folder))
        if path.name == "metrics.jsonl":
            found[name] = [step | dict.fromkeys(_UNSTEADY) for step in figures_in(path.parent)]
        else:
            found[name] = path.suffix == ".pt" or sha256(path.read_bytes()).hexdigest()
    return found


def episodes_in(run):
    return sorted(
        repr(
            (
                *(each.task.id, each.arm.model, each.arm.protocol, each.arm.context, each.repeat),
                *(each.branch, each.status, each.score, [said.text for said in each.messages]),
            )
        )
        for each in mt.open_run(run).episodes()
    )


def differences(folder, undisturbed):
    found, due = contents(folder), undisturbed.contents
    names = sorted(name for name in found.keys() | due.keys() if found.get(name) != due.get(name))
    return [f"it differs from an undisturbed one in {', '.join(names)}"] if names else []


def unclear(ended, *words):
    """What is wrong with how a command said that it failed. It must use one of these words."""
    if ended.status not in (2, 3) or "Traceback" in ended.err or "Exception" in ended.err:
        return [f"it ended with {ended.status}: {ended.err[-1500:]}"]
    return [] if any(word in ended.err for word in words) else [f"it said: {ended.err[-500:]}"]
