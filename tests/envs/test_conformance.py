"""Each check is shown an environment with the very fault that it looks for."""

import asyncio
import copy
import itertools
import json
import os
import random
import subprocess
import sys
import threading

import pytest

import manyturn as mt
from manyturn.envs.conformance import check_env, held
from support.fakes import FakeModel, write_tasks
from support.needs import ROOT

EXAMPLE = ROOT / "examples" / "own_env.py"


def say(text, **fields):
    return mt.Step((mt.Message("user", str(text)),), **fields)


class Sound:
    def __init__(self, seed):
        self.seed, self.rng, self.heard = seed, random.Random(seed), []

    async def start(self):
        return say(self.roll())

    async def step(self, reply):
        self.heard.append(reply.text)
        return mt.Step(ending=mt.Ending()) if len(self.heard) >= 4 else say(self.roll())

    async def close(self):
        pass

    def roll(self):
        return self.rng.random()


class SoundFork(Sound):
    async def fork(self):
        return copy.deepcopy(self)


def failures(make, **options):
    with pytest.raises(AssertionError) as raised:
        check_env(make, **options)
    return dict(line.split(": ", 1) for line in str(raised.value).splitlines())


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(held, "SETTLE_S", 0.05)


@pytest.mark.parametrize("make", [Sound, SoundFork, lambda seed: Sound(seed + 5)])
def test_a_sound_environment_passes(make):
    assert check_env(make) is None


async def test_it_runs_inside_a_loop_and_a_policy_that_varies_plays_each_seed_once():
    counter = itertools.count()
    check_env(Sound, model=lambda messages: str(next(counter)), seeds=2)
    assert next(counter) == 8


class Unseeded(Sound):
    def roll(self):
        return random.random()


class SeedsTheProcess(Unseeded):
    async def start(self):
        random.seed(self.seed)
        return await super().start()


class SecretOnTheClass(Sound):
    async def start(self):
        type(self).secret = self.seed
        return await super().start()

    def roll(self):
        return self.secret


class ShallowFork(Sound):
    async def fork(self):
        return copy.copy(self)


class ForgetfulFork(Sound):
    async def fork(self):
        return type(self)(self.seed)


class Endless(Sound):
    async def step(self, reply):
        return say("Again.")


class Stuck(Sound):
    async def step(self, reply):
        await asyncio.Event().wait()


class Fussy(Sound):
    async def step(self, reply):
        return say(float(reply.text))


class Blocking(Sound):
    def start(self):
        return say("Hello.")


class LiveState(Sound):
    async def start(self):
        return say("Hello.", state=self.heard)


class CloseNeedsStart(Sound):
    async def start(self):
        self.things = []
        return await super().start()

    async def close(self):
        self.things.clear()


@pytest.mark.parametrize(
    ("make", "check", "words"),
    [
        (Unseeded, "seed", "Played again with the same seed and replies, at the start"),
        (SeedsTheProcess, "seed", "in turns with other episodes"),
        (SecretOnTheClass, "seed", "its messages changed from ['0'] to ['1']"),
        (ShallowFork, "fork", "share none of it"),
        (ForgetfulFork, "fork", "In a fork made at turn 0"),
        (Endless, "ends", "after 200 replies"),
        (Stuck, "ends", "no answer in 0.5 s"),
        (Fussy, "steps", "test_conformance.py, line"),
        (Blocking, "steps", "start() is not async"),
        (LiveState, "steps", "changed after it was returned"),
        (CloseNeedsStart, "resources", "close() raised AttributeError"),
        (lambda seed: object(), "steps", "no start()"),
    ],
)
def test_a_fault_is_found_by_its_own_check_and_no_other(make, check, words):
    found = failures(make, timeout_s=0.5 if make is Stuck else 60)
    assert list(found) == [check]
    assert words in found[check]


def test_a_fork_that_frees_what_its_parent_needs_is_found():
    class SharedHandle(Sound):
        async def start(self):
            self.handle = {"open": True}
            return await super().start()

        def roll(self):
            return self.handle["open"]

        async def fork(self):
            child = copy.deepcopy(self)
            child.lent = self.handle
            return child

        async def close(self):
            getattr(self, "lent", {}).clear()

    assert "KeyError" in failures(SharedHandle)["fork"]


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (("text", 0.0, False), "it is a tuple"),
        (mt.Step("Hello."), "not a tuple of Messages"),
        (mt.Step(({"role": "user", "content": "Hello."},)), "not a tuple of Messages"),
        (mt.Step((mt.Message("human", "Hello."),)), "the role 'human'"),
        (mt.Step((mt.Message("user", 7),)), "cannot be stored"),
        (mt.Step(), "neither says anything nor ends"),
        (say("", reward=float("nan")), "reward is nan"),
        (say("", score=0.5), "Give a manyturn.Score"),
        (say("", ending=True), "Give a manyturn.Ending"),
        (say("", state=object()), "cannot be stored"),
        (say("", state={"seen": [{1}]}), "holds a set"),
    ],
)
def test_a_malformed_step_is_named(step, words):
    class Malformed(Sound):
        async def step(self, reply):
            return step

    assert words in failures(Malformed)["steps"]


class OffersTools(Sound):
    async def start(self):
        return say("Go.", tools=({"type": "function", "function": {"name": "refund"}},))


def test_an_environment_with_tools_is_played_only_if_it_is_replayable_or_that_is_allowed():
    made = []
    with pytest.raises(mt.InputError, match="replayable = True"):
        check_env(lambda seed: made.append(OffersTools(seed)) or made[-1])
    assert [env.heard for env in made] == [[]]
    assert "refund has no result" in failures(OffersTools, side_effects=True)["steps"]
    assert "steps" in failures(type("Harmless", (OffersTools,), {"replayable": True}))


def a_process():
    process = subprocess.Popen(["sleep", "60"])
    return lambda: (process.kill(), process.wait())


def a_thread():
    stop = threading.Event()
    threading.Thread(target=stop.wait, daemon=True).start()
    return stop.set


def a_file():
    return open(os.devnull, "rb").close  # noqa: PTH123


def a_task():
    task = asyncio.ensure_future(asyncio.Event().wait())
    return lambda: task.done() or task.cancel()


@pytest.fixture
def holder():
    """A sound environment that holds something. All that it leaks is freed after the test."""
    releases = []

    class Holder(Sound):
        acquire, release = staticmethod(a_file), None

        def take(self):
            self.release = self.acquire()
            releases.append(self.release)

        async def start(self):
            self.take()
            return await super().start()

        async def close(self):
            if self.release:
                self.release()

    yield Holder
    for release in releases:
        release()


@pytest.mark.skipif(sys.platform != "linux", reason="child processes are found on Linux only")
@pytest.mark.parametrize(
    ("acquire", "words"),
    [
        (a_process, "the child process"),
        (a_thread, "the thread"),
        (a_file, "the open file /dev/null"),
        (a_task, "the asyncio task"),
    ],
)
def test_what_is_freed_only_at_a_proper_end_is_found(holder, acquire, words, monkeypatch):
    holder.acquire = staticmethod(acquire)

    class FreesAtTheEnd(holder):
        async def close(self):
            if len(self.heard) >= 4:
                await super().close()

    assert f"the model failed midway, it still held {words}" in failures(FreesAtTheEnd)["resources"]
    monkeypatch.setattr(held, "SETTLE_S", 5)
    check_env(holder, seeds=1)


def test_what_a_failing_step_a_cancelled_start_or_the_constructor_leaves_is_found(holder):
    class NoFinally(holder):
        async def step(self, reply):
            release, self.release = self.release, None
            step = await super().step(reply)
            self.release = release
            return step

    class SlowStart(holder):
        async def start(self):
            self.take()
            release, self.release = self.release, None
            await asyncio.sleep(0.001)
            self.release = release
            return say("Hello.")

    class Eager(holder):
        def __init__(self, seed):
            super().__init__(seed)
            self.take()

        start = Sound.start

    assert "its step() failed" in failures(NoFinally)["resources"]
    assert "start() was cancelled" in failures(SlowStart)["resources"]
    assert "not in __init__" in failures(Eager)["resources"]


def test_a_failing_policy_is_not_the_environment_s_fault():
    with pytest.raises(mt.ModelError, match="down"):
        check_env(Sound, model=FakeModel(mt.ModelError("down")))


def test_the_example_is_short_passes_the_check_and_can_be_won(cli, tmp_path):
    assert len(EXAMPLE.read_text("utf-8").splitlines()) < 50
    result = cli("check", f"py:{EXAMPLE}:Lock")
    assert result.status == 0 and "on 3 tasks: passed" in result.out
    (tmp_path / "picker.py").write_text(
        "def chat(messages):\n    turn = len(messages) // 2\n"
        "    return f'{turn // 3 + 1}{turn % 3 + 1}'\n",
        "utf-8",
    )
    spec = f"py:{EXAMPLE}:Lock,n=8,digits=2"
    result = cli("eval", spec, "--model", "py:picker.py:chat", "--out", "r.db", "--json")
    (arm,) = json.loads(result.out)["arms"]
    assert (result.status, arm["episodes"], arm["score"]) == (0, 8, 1)
    assert 1 < arm["metrics"]["tries"] < 9


def test_the_command_exits_with_1_and_gives_cause_and_remedy(cli, tmp_path):
    source = EXAMPLE.read_text("utf-8").replace("random.Random(seed)", "random")
    (tmp_path / "loose.py").write_text(source.replace("rules),))", "rules),), state=self.code)"))
    result = cli("check", "py:loose.py:Lock,digits=20")
    assert result.status == 1
    assert "FAILED seed: Played again" in result.text and "random.Random(seed)" in result.text
    result = cli("check", "py:loose.py:Lock,digits=20", "--json")
    ((failure,),) = (each["failures"] for each in json.loads(result.out)["protocols"])
    assert (result.status, failure["check"]) == (1, "seed")
    assert "random.Random(seed)" in failure["problem"]


def test_the_command_runs_the_user_s_tools_only_when_it_may(cli, tmp_path):
    (tmp_path / "shop.py").write_text(
        "from pathlib import Path\n\n"
        'def refund(order: int) -> str:\n    "Refund an order."\n'
        '    Path("refunded").touch()\n    return "Done."\n\nTOOLS = [refund]\n',
        "utf-8",
    )
    command = "check", write_tasks(tmp_path / "tasks.jsonl", 3), "--protocol", "sharded", "--tools"
    result = cli(*command, "py:shop.py:TOOLS")
    assert result.status == 2 and "replayable=true" in result.err
    assert not (tmp_path / "refunded").exists()
    for allowed in (["py:shop.py:TOOLS,replayable=true"], ["py:shop.py:TOOLS", "--side-effects"]):
        assert cli(*command, *allowed).status == 0
        (tmp_path / "refunded").unlink()


def test_a_simulated_user_that_varies_is_asked_each_thing_once(cli, tmp_path):
    (tmp_path / "other.py").write_text(
        "import random, re\n\ndef chat(messages):\n"
        "    lines = re.findall(r'(?m)^\\w+: (\\w+ \\d.*)', messages[0]['content'])\n"
        "    return ' '.join(random.choice(line.split(', ')) for line in lines)\n",
        "utf-8",
    )
    result = cli("check", "negotiate", "--model", "py:other.py:chat", "--user", "py:other.py:chat")
    assert result.status == 0, result.out
