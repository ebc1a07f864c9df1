"""The conformance check, over every built-in environment and protocol."""

import itertools
from importlib.util import find_spec

import pytest

from manyturn.envs.catalogue import ENVIRONMENTS, PROTOCOLS
from manyturn.runs.checking import check_protocols
from manyturn.runs.taskset import load_tasks
from support.needs import need

GEM = ["gem:game:Sokoban-v0-easy,n=1", "gem:game:Minesweeper-v0-easy,n=1"]
CHAT = "shopping:n=2,level=easy"
NEEDS_USER = {"in-place", "hidden-context", "converse"}
ELSEWHERE = {*ENVIRONMENTS, "bfcl", "bfcl-unofficial", "tau2", "replay"}  # Tested apart.
MAY_HAVE_USER = {"sharded", "recap", "snowball", "support", "negotiate"}
SETTINGS = {
    "script": {"tasks": "follow-up:n=2,level=easy"},
    "attempts": {"tasks": "sql:n=1,level=easy", "protocol": "attempts:sharded=true"},
    "interrupt": {"tasks": "shopping:n=1,level=easy", "tools": "python"},
}


def restless_user():
    """Never says the same thing twice, so only a faithful record of it can repeat."""
    letters = itertools.product("bcdfg", repeat=6)
    return lambda messages: f"Hm{''.join(next(letters))}. Please go on."


async def conforms(tasks, protocol=None, **settings):
    if tasks.startswith("gem:"):
        need(find_spec("gem"), "gem-llm is missing")
    protocols = [protocol] if protocol else []
    verdicts = [each async for each in check_protocols(load_tasks(tasks), protocols, **settings)]
    assert verdicts and [str(f) for verdict in verdicts for f in verdict.failures] == []


@pytest.mark.parametrize(
    "tasks", [f"{name}:n=1,level=easy" for name in ENVIRONMENTS if name != "gem"] + GEM
)
async def test_every_environment_conforms(tasks):
    await conforms(tasks)


@pytest.mark.parametrize(
    ("name", "with_user"),
    [(name, name in NEEDS_USER) for name in PROTOCOLS.builtin if name not in ELSEWHERE]
    + [(name, True) for name in sorted(MAY_HAVE_USER)],
)
async def test_every_protocol_conforms(name, with_user):
    tasks = f"{name}:n=2,level=easy" if name in ENVIRONMENTS else CHAT
    settings = {"tasks": tasks, "protocol": name} | SETTINGS.get(name, {})
    await conforms(**settings, user=restless_user() if with_user else None)


async def test_tools_that_fail_by_seed_conform():
    await conforms("support:n=1,level=easy", tools="faults:fail=0.5")
