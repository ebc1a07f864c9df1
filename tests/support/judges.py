"""Scripted judges, which write the label that they are asked for."""

import re

import manyturn as mt
from support.fakes import FakeModel


def labelled(prompt, verdict):
    label = re.findall(r'"(GRADE-\w+): N"', prompt)[-1]
    return f"{label}: {verdict}"


def judging(decide, **settings):
    """A judge whose verdict is `decide(prompt)`."""
    return FakeModel(lambda asked: labelled(asked[0].text, decide(asked[0].text)), **settings)


def as_spec(model):
    """A spec that names this very object, which counts how often it is closed."""

    async def close():
        model.closed += 1

    @mt.register("models", "scripted-judge")
    def load():
        """The judge of the latest test."""
        return model

    model.closed, model.close = 0, close
    return "scripted-judge"


def chat(*texts):
    return tuple(mt.Message(("user", "assistant")[at % 2], text) for at, text in enumerate(texts))
