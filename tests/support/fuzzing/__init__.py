"""A target for each parser that we wrote. It damages valid input, with a `random.Random`.

A target returns whether the input was accepted. It may refuse with the product's own error, and
whatever it accepts must be fit to store and to report. Any other exception is a fault.
`note` is given the input, so that a fault can be shown with it.
"""

import asyncio
import contextlib
import io
import json
import math
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import msgspec
import yaml

import manyturn as mt
from manyturn.context import CONTEXTS
from manyturn.core.errors import InputError
from manyturn.core.hashing import digest
from manyturn.core.specs import parse_spec, split_outside_brackets
from manyturn.envs.catalogue import PROTOCOLS
from manyturn.models import MODELS
from manyturn.models.calling.markup import certain_words
from manyturn.models.calling.replies import CallReader
from manyturn.models.http.answer import Answer
from manyturn.models.http.anthropic_wire import AnthropicWire
from manyturn.models.http.failures import AttemptError
from manyturn.models.http.model import Reader
from manyturn.models.http.openai_wire import OpenAIWire
from manyturn.models.http.wire import arguments_object
from manyturn.runs.logs.importing import import_logs
from manyturn.runs.packing import decode, encode
from manyturn.runs.taskset import TASKS
from manyturn.scorers import SCORERS, TaskScorer
from manyturn.scorers.judging.prompts import Question
from manyturn.scorers.judging.reading import read_verdict, worth
from manyturn.scorers.prose import without_thoughts
from manyturn.scorers.written_calls import written_calls
from manyturn.tasks.files import read_tasks
from support.fuzzing import seeds
from support.fuzzing.mutations import ODD_VALUES, as_bytes, changed_text, changed_value
from support.logs import WEATHER


def _storable(record):
    decode(encode(record), type(record))
    digest(record)


def _sendable(text):
    """Half a surrogate pair is replaced as a reply is read, so no later parser meets one."""
    return text.encode(errors="replace").decode()


@cache
def _parts():
    return [
        (registry, name, list(registry.options(registry.factory(name))))
        for registry in (CONTEXTS, PROTOCOLS, SCORERS, TASKS, MODELS)
        for name in registry.builtin
        if name not in ("py", "mcp")
    ]


def specs(rng, folder, note):
    """Parts are looked up and their options typed. None is built, so nothing is loaded."""
    registry, name, keys = rng.choice(_parts())
    values = ["1", "0.5", "true", "[a,b]", "[window:turns=1]", *map(str, ODD_VALUES)]
    chosen = rng.sample(keys, rng.randint(0, min(2, len(keys))))
    items = ["m"] * (registry is MODELS) + [f"{key}={rng.choice(values)}" for key in chosen]
    spec = f"{name}:{','.join(items)}"
    spec = changed_text(rng, spec) if rng.randrange(2) else spec
    note(spec)
    try:
        for link in split_outside_brackets(spec, "+"):
            if parse_spec(link).name != "py":
                encode(registry.find(link).spec)
    except InputError:
        return False
    return True


def _file(rng, folder, note, records, texts):
    if rng.randrange(4):
        suffix, record = rng.choice(["jsonl", "jsonl", "json", "yaml"]), rng.choice(records)
        if damaged := rng.randrange(5):
            record = changed_value(rng, record)
        listed = record if isinstance(record, list) else [record]
        if suffix == "yaml" and records is seeds.TASKS:
            text = yaml.safe_dump(listed)
        elif suffix == "json":
            text = json.dumps(listed, indent=1)
        else:
            suffix, text = "jsonl", "".join(f"{json.dumps(each)}\n" for each in listed)
    else:
        (suffix, text), damaged = rng.choice(texts), False
    data = as_bytes(rng, text if damaged else changed_text(rng, text))
    note((suffix, data))
    (path := folder / f"input.{suffix}").write_bytes(data)
    return path


def task_files(rng, folder, note):
    path = _file(rng, folder, note, seeds.TASKS, seeds.TASK_TEXTS)
    try:
        tasks = read_tasks(path, TaskScorer().check)
    except InputError as error:
        assert str(path) in str(error), "the error does not name the file"
        return False
    for task in tasks:
        _storable(task)
    return True


@cache
def _logs():
    exported = Path(__file__).parents[2] / "samples" / "episodes-v1.jsonl"
    return [*seeds.LOGS, *map(json.loads, exported.read_text("utf-8").splitlines()[:2])]


def logs(rng, folder, note):
    path, out = _file(rng, folder, note, _logs(), seeds.LOG_TEXTS), folder / "run.db"
    out.unlink(missing_ok=True)
    try:
        with contextlib.redirect_stderr(io.StringIO()):  # Its progress.
            import_logs([path], out)
    except InputError:
        return False
    run = mt.open_run(out)
    assert list(run.episodes())
    json.dumps(run.report().to_dict(), allow_nan=False)
    return True


async def read_answer(wire, pieces, content_type):
    async def readany():
        return pieces.pop(0) if pieces else b""

    async def on_piece(delta):
        encode(delta)

    content = SimpleNamespace(readany=readany, at_eof=lambda: not pieces)
    response = SimpleNamespace(status=200, headers={"content-type": content_type}, content=content)
    try:
        return await Reader(wire, mt.Options(on_piece=on_piece)).read(Answer(response, 0.0))
    except AttemptError:
        return None


def events(rng, folder, note):
    """A server's answer, streamed or whole. Where the network cuts it must make no difference."""
    wire = rng.choice([OpenAIWire(extensions=True), AnthropicWire()])
    streamed, damaged = rng.randrange(3), rng.randrange(4)
    whole = seeds.COMPLETION if wire.name == "openai" else seeds.MESSAGE
    value = seeds.EVENTS[wire.name] if streamed else whole
    value = changed_value(rng, value) if damaged else value
    text = json.dumps(value)
    if streamed and isinstance(value, list):
        text = "".join(f"data: {json.dumps(each)}\n\n" for each in value)
        text = text.replace("\n", rng.choice(["\n", "\r\n", "\r"]))
    data = as_bytes(rng, text if damaged else changed_text(rng, text, ["data:", "[DONE]"]))
    note((wire.name, data))
    cuts = sorted(rng.randint(0, len(data)) for _ in range(5))
    pieces = [data[start:stop] for start, stop in zip([0, *cuts], [*cuts, None], strict=True)]
    kind = "text/event-stream" if streamed else "application/json"

    async def both():
        return [await read_answer(wire, list(filter(None, p)), kind) for p in ([data], pieces)]

    parsed, in_pieces = asyncio.run(both())
    assert repr(parsed) == repr(in_pieces), "the cuts changed the answer"
    if parsed is None:
        return False
    details = {"finish": parsed.finish, "usage": parsed.usage, "tokens": parsed.tokens}
    _storable(mt.Reply.of_call((), mt.Options(), parsed.message, **details))
    assert isinstance(parsed.message.text, str)
    assert not parsed.usage or math.isfinite(parsed.usage.cost_usd or 0)
    encode(wire.request([mt.Message("user", "Hi"), parsed.message], mt.Options()))
    return True


def tool_calls(rng, folder, note):
    """Calls that a model wrote into its text, in the markup of chat templates or as Python."""
    if rng.randrange(2):
        text = rng.choice(seeds.CALL_FORMS) % json.dumps(changed_value(rng, seeds.CALL))
    else:
        text = rng.choice(
            [*seeds.CALL_TEXTS, *(f % json.dumps(seeds.CALL) for f in seeds.CALL_FORMS)]
        )
        text = changed_text(rng, text, ["<tool_call>", "[TOOL_CALLS]", "<parameter=a>", "f("])
    note(text := _sendable(text))
    message = CallReader(tuple(WEATHER["tools"])).read(mt.Message("assistant", text))
    _storable(message)
    assert text.startswith(certain_words(text))
    for call in message.tool_calls:
        encode(arguments_object(call)[0])
    task = mt.Task("t", answer=[{"weather": {"city": ["Oslo"], "days": [[1], ""]}}])
    _storable(written_calls().grade(text, task))
    return bool(message.tool_calls)


_CHOICES = [
    {str(grade): (grade - 1) / 9 for grade in range(1, 11)},
    {"yes": 1.0, "no": 0.0},
    {"A": 1.0, "B": 0.0, "tie": 0.5},
]


def verdicts(rng, folder, note):
    question = Question("", rng.choice(_CHOICES), "", "user: Hi")
    if rng.randrange(4):
        said = changed_text(rng, rng.choice(seeds.VERDICTS), ["Verdict x7: ", "yeſ", "tİe", "10"])
    else:
        said = json.dumps(changed_value(rng, {"reason": "Good.", "verdict": "yes"}))
    note(said := _sendable(said))
    verdict = read_verdict(without_thoughts(said), "Verdict x7", question)
    if verdict is not None:
        assert 0 <= worth(verdict, question) <= 1
        msgspec.json.encode(verdict)
    return verdict is not None


TARGETS = {each.__name__: each for each in (specs, task_files, logs, events, tool_calls, verdicts)}
