import json
from pathlib import Path

import pytest

from manyturn.runs.reader import read_episodes

WORLD = """
import itertools, json
from pathlib import Path

TICKS = itertools.count()

class Shop:
    replayable = True

    def __init__(self, seed):
        self.till, self.orders = seed, {"A7": "open", "B9": "open"}

    async def find(self, name: str) -> list[str]:
        return ["A7"] if name == "Ann" else []

    async def cancel(self, order: str) -> str:
        if order not in self.orders:
            raise KeyError(order)
        self.orders[order] = "cancelled"
        return "Done."

    async def stamp(self) -> str:
        self.stamped = next(TICKS)
        return "Stamped."

def wire(amount: int) -> str:
    Path("wired").touch()
    return "Sent."

def script(name):
    with open("calls.txt", "a") as file:
        file.write(name + "\\n")
    return json.loads(Path("script.json").read_text())[name]

async def agent(messages, tools=None):
    replies = sum(each["role"] == "assistant" for each in messages)
    if not tools:
        drafts = script("drafts")
        return "Here:\\n```json\\n" + json.dumps(drafts[min(replies, len(drafts) - 1)]) + "\\n```"
    if replies >= len(moves := script("moves")):
        return "All set."
    return {"tool_calls": [{"function": moves[replies]}]}

async def user(messages):
    goal = messages[0]["content"].split("goal: ")[1].splitlines()[0]
    return "[END]" if len(messages) > 2 else goal
"""
FIND = {"name": "find", "arguments": {"name": "Ann"}}
CANCEL = {"name": "cancel", "arguments": {"order": "A7"}}
OTHER = {"name": "cancel", "arguments": {"order": "B9"}}
STAMP = {"name": "stamp", "arguments": {}}


def draft(*calls, request="Cancel the order of Ann."):
    return {"request": request, "facts": [], "calls": calls}


@pytest.fixture
def synth(cli, tmp_path):
    (tmp_path / "world.py").write_text(WORLD, "utf-8")

    def call(drafts, moves, *flags, tools="py:world.py:Shop", limit=1):
        Path("script.json").write_text(json.dumps({"drafts": drafts, "moves": moves}), "utf-8")
        Path("calls.txt").write_text("", "utf-8")
        models = "--model", "py:world.py:agent", "--user", "py:world.py:user"
        counts = "--limit", limit, "--repeats", 1
        result = cli("data", "synth", "blueprint", tools, *models, *counts, "--out", "s.db", *flags)
        result.calls = Path("calls.txt").read_text("utf-8").split()
        return result

    return call


def rejected(counts):
    return {check: count for check, count in counts["rejected"].items() if count}


def test_a_mended_blueprint_is_acted_out_once_and_another_path_to_its_state_is_kept(synth):
    drafts = [draft({"name": "cancel", "arguments": {"order": "Z1"}}), draft(FIND, CANCEL)]
    first, again = (synth(drafts, [CANCEL], limit=2) for _ in range(2))
    assert first.out.splitlines() == [
        "Kept: 1 of 2 blueprints",
        "Rejected: 1",
        "  1 for repeating the calls of another (blueprint-2: the same as blueprint-1)",
        "Kept: 1 of 1 conversations",
        "Rejected: none",
    ]
    assert (first.status, first.calls.count("drafts")) == (0, 4)
    assert (again.out, again.calls) == (first.out, [])
    (episode,) = read_episodes(Path("s.db"))
    assert [each.role for each in episode.messages] == ["user", "assistant", "tool", "assistant"]
    assert episode.state["orders"] == {"A7": "cancelled", "B9": "open"}
    assert episode.task.meta["calls"] == [FIND, CANCEL]


@pytest.mark.parametrize(
    ("proposed", "check"),
    [
        ({"request": "Help."}, "unreadable"),
        (draft({"name": "refund"}), "failed_call"),
        (draft({"name": "find", "arguments": {"name": "order"}}), "no_effect"),
        (draft(CANCEL), "unstated"),
        (draft(STAMP), "unrepeatable"),
    ],
)
def test_a_chain_that_fails_its_proof_is_never_acted_out(synth, proposed, check):
    result = synth([proposed], [], "--json")
    assert (result.status, result.calls) == (1, ["drafts"] * 3)
    assert rejected(json.loads(result.out)["blueprints"]) == {check: 1}
    assert synth([proposed], []).calls == []


@pytest.mark.parametrize(
    ("chain", "moves", "is_kept"),
    [
        ((FIND, CANCEL), [FIND], False),
        ((FIND, CANCEL), [CANCEL, OTHER], False),
        ((FIND, CANCEL), [CANCEL, STAMP], False),
        ((FIND,), [FIND, FIND], True),
        ((FIND,), [], False),
        ((FIND,), [FIND, CANCEL], False),
    ],
)
def test_only_the_same_state_counts_and_a_reading_must_be_made(synth, chain, moves, is_kept):
    counts = json.loads(synth([draft(*chain)], moves, "--json").out)
    assert (counts["kept"], rejected(counts)) == ((1, {}) if is_kept else (0, {"state": 1}))
    assert len(list(read_episodes(Path("s.db")))) == is_kept


def test_tools_that_may_act_on_the_world_run_only_once_declared_replayable(synth):
    wire = {"name": "wire", "arguments": {"amount": 50}}
    drafts = [draft(wire, request="Wire 50 to Ann.")]
    refused = synth(drafts, [wire], tools="py:world.py:wire")
    assert (refused.status, refused.calls, Path("wired").exists()) == (2, [], False)
    assert "may act on the world" in refused.err and "replayable=true" in refused.err
    assert synth(drafts, [wire], tools="py:world.py:wire,replayable=true").status == 0
    Path("s.db").unlink()
    assert synth(drafts, [wire, wire], tools="py:world.py:wire,replayable=true").status == 1
