import json
import zlib

import pytest

import manyturn as mt
from manyturn.context import CONTEXTS, build_chain
from manyturn.context.resources import Resources
from manyturn.core.calls import Tokens

# So tight that each strategy rewrites a short history. One that is not named runs as it is.
TIGHT = {
    "window": ["turns=1", "turns=0", "tokens=60"],
    "hide-observations": ["keep=1,step=2", "keep=0,step=1"],
    "recent-images": ["keep=1"],
    "remind": ["every=1"],
    "summary": ["tokens=40"],
    "ergo": ["threshold=-9"],
    "retrieve": ["top=1", "top=2,tokens=700"],
    "memory-tree": ["top=1"],
    "lessons": ["path=[{lessons}]"],
    "route": ["cheap=other", "cheap=other,by=uncertainty"],
    "transcribe": ["model=py:builtins:repr"],
    "guard": ["classifier=py:builtins:callable"],  # No list is, so every reply passes.
}


class Witness:
    """Keeps what it is sent. A reply is `policy`'s, and a helper's answer is `helper`'s."""

    identity = "witness"

    def __init__(self, policy="Done.", helper=None, entropy=1.0):
        self.policy, self.entropy = policy, entropy
        self.helper = _varied if helper is None else helper
        self.sent, self.asked, self.options = [], [], []

    async def reply(self, messages, options):
        self.options.append(options)
        if options.purpose == "helper":
            self.asked.append(messages[-1].text)
            answer = _given(self.helper, messages[-1].text)
        else:
            self.sent.append(tuple(messages))
            answer = _given(self.policy, messages)
        message = mt.Message("assistant", answer) if isinstance(answer, str) else answer
        entropy = _given(self.entropy, messages) if options.logprobs else None
        tokens = None if entropy is None else Tokens(entropy=(entropy - 0.25, entropy + 0.25))
        return mt.Reply.of_call(messages, options, message, usage=mt.Usage(10, 5), tokens=tokens)


def _given(value, argument):
    return value(argument) if callable(value) else value


def _varied(prompt):
    number = zlib.crc32(prompt.encode())
    return f"{'No' if number % 3 else 'Yes'}, {number}."


@pytest.fixture(scope="session")
def witness():
    return Witness


@pytest.fixture(scope="session")
def wrap():
    """Puts a spec in front of a model; in the spec, `other` names a second model."""

    def build(spec, model, other=None):
        loaded = dict.fromkeys(("other", "embed=other"), (other or model, "1"))
        return build_chain(model, spec, Resources(loaded))

    return build


@pytest.fixture(scope="session")
def tight_specs(tmp_path_factory):
    """Specs for every built-in strategy, by its name."""
    lessons = tmp_path_factory.mktemp("context") / "lessons.json"
    lessons.write_text(json.dumps({"lessons": ["Count twice.", "Read it all."]}), "utf-8")
    return {
        name: [f"{name}:{each}".format(lessons=lessons) for each in TIGHT.get(name, ())] or [name]
        for name in CONTEXTS.builtin
    }
