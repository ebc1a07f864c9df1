"""The audit, run over turns that strong simulators wrote."""

import json
import re
from collections import Counter
from contextlib import suppress

import manyturn as mt
from manyturn.envs.users import cues
from manyturn.envs.users.audit import SimulatorError
from manyturn.envs.users.simulator import Simulator
from manyturn.envs.users.teller import Teller
from support.fakes import FakeModel


def sharded_turns(shared_data):
    """Each recorded message that gave a shard, with a teller who is at that point."""
    folder = shared_data / "lost_in_conversation"
    records = json.loads((folder / "sharded_instructions.json").read_text("utf-8"))
    records = {record["task_id"]: record for record in records}
    for path in sorted((folder / "logs").iterdir()):
        for row in map(json.loads, path.read_text("utf-8").rstrip("\n").split("\n")):
            if record := records.get(row["task_id"]):
                yield from _replayed(record, row["trace"])


def _replayed(record, trace):
    shards = tuple(each["shard"] for each in record["shards"])
    answer = record.get("answer", "").rpartition("####")[2].strip() or None
    teller = Teller(None, 0, mt.Task("t", shards=shards, answer=answer), None, volunteers=True)
    for entry in trace:
        if entry["role"] == "assistant":
            teller.hear(mt.Message("assistant", entry["content"]))
        elif entry["role"] == "user" and (number := entry["new_shard_id"] - 1) in teller.hidden:
            text = entry["content"].rpartition("Also,\n\n")[2].strip()
            yield teller, number, text
            teller.note(number, text)


def airline_runs(shared_data):
    return json.loads((shared_data / "tau_bench/gpt-4o-airline.json").read_text("utf-8"))


async def airline_alarms(run):
    """The recorded instruction is the goal, but for its sentences with an id: those are facts."""
    sentences = re.split(r"(?<=\.)\s+", run["info"]["task"]["instruction"])
    known = [each for each in sentences if re.search(r"(?i)\bid is\b", each)]
    goal = " ".join(each for each in sentences if each not in known)
    draft, reply = None, None
    secret = run["info"]["task"]["outputs"]
    simulator = Simulator(FakeModel(lambda _: draft), 0, goal=goal, facts=known, secret=secret)
    for message in run["traj"]:
        if message["role"] == "assistant" and not message.get("tool_calls"):
            reply = mt.Message("assistant", message["content"])
        elif message["role"] == "user":
            draft, before = message["content"], simulator.metrics()
            with suppress(SimulatorError):
                await simulator.say(reply)
            raised = [name for name, count in simulator.metrics().items() if count > before[name]]
            yield next((name for name in raised if name.startswith("user_")), None)


async def test_recorded_customers_raise_few_alarms(shared_data):
    alarms = [alarm for run in airline_runs(shared_data) async for alarm in airline_alarms(run)]
    assert Counter(alarms) == {None: 539, "user_unusable": 4}


def test_recorded_rewordings_raise_alarms_only_for_a_second_shard(shared_data):
    alarms = [teller.fault(number, text) for teller, number, text in sharded_turns(shared_data)]
    assert Counter(alarms) == {None: 215, "early_facts": 22}


def test_about_half_of_a_real_assistants_messages_are_known_by_their_voice(shared_data):
    messages = [message for run in airline_runs(shared_data) for message in run["traj"]]
    texts = [each["content"] for each in messages if each["role"] == "assistant"]
    assert Counter(map(cues.sounds_like_assistant, filter(None, texts))) == {True: 243, False: 262}
