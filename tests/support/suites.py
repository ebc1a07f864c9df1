"""Reading a suite, and playing it with a stand-in for the judge."""

import json
import re

import manyturn as mt
from manyturn.core import registry
from manyturn.runs.taskset import load_tasks
from support.fakes import FakeModel


def rows_of(path):
    text = path.read_text("utf-8")
    if path.suffix == ".json":
        return json.loads(text)
    return [json.loads(line) for line in text.split("\n") if line]


def write_rows(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")
    return path


def tasks_of(spec):
    return list(load_tasks(spec).by_version.values())


def stand_in(monkeypatch, *responses):
    """The model that the spec `stand-in` names."""
    model = FakeModel(*responses, identity="judge")
    monkeypatch.setitem(registry._registered["models"], "stand-in", lambda: model)
    return model


def verdicts(decide):
    """A judge's response to a rubric, from a function of the prompt."""

    def respond(messages):
        prompt = messages[-1].text
        return f"{re.findall('GRADE-[0-9a-f]+', prompt)[-1]}: {decide(prompt)}"

    return respond


async def arm_of(spec, model, folder, **settings):
    run = await mt.aevaluate(spec, model=model, out=folder / "run.db", **settings)
    (arm,) = run.report().to_dict()["arms"]
    return arm
