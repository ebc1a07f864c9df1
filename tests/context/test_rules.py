"""What every strategy owes to every history."""

import asyncio
from itertools import count, pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import manyturn as mt
from manyturn.context.reading import size
from manyturn.core.messages import ToolCall
from manyturn.models.http.wire import BLOCKS_FIELD

SYSTEM = ("system", "developer")
SHORTEN_LOOPS = {"hide-observations", "summary", "state", "recent-images"}
DROP_EXCHANGES = {"window", "retrieve"}
WORDS = [
    "Always answer in French.",
    "I have the cats.",
    "Why is my 2+2 four?",
    "Cats eat fish. " * 9,
]


@st.composite
def histories(draw):
    """A history that a server accepts. Each text, part and id in it is unique."""
    numbers = count()

    def sometimes(odds=4):
        return draw(st.integers(1, odds)) == odds

    def text(role):
        return f"{draw(st.sampled_from(WORDS))}\n<{role}{next(numbers)}>"

    def orders(odds):
        role = draw(st.sampled_from(SYSTEM))
        return [mt.Message(role, text(role))] if sometimes(odds) else []

    def user():
        if not sometimes():
            return mt.Message("user", text("user"))
        kind = draw(st.sampled_from(["image_url", "input_audio", "hologram"]))
        parts = [{"type": kind, kind: {"data": str(next(numbers))}}]
        parts += [] if sometimes() else [{"type": "text", "text": text("user")}]
        return mt.Message("user", tuple(draw(st.permutations(parts))))

    def assistant(calls=()):
        thought = f"thought {next(numbers)}"
        signed = [
            {BLOCKS_FIELD: [{"type": "thinking", "thinking": thought, "signature": "s"}]},
            {"reasoning_details": [{"type": "reasoning.encrypted", "data": thought}]},
        ]
        extra = draw(st.sampled_from([{}, *signed]))
        content = None if calls and sometimes(2) else text("assistant")
        return mt.Message("assistant", content, calls, None, thought if extra else None, extra)

    def loop():
        messages = []
        for _ in range(draw(st.sampled_from([0, 0, 1, 3]))):
            ids = [f"c{next(numbers)}" for _ in range(draw(st.integers(1, 3)))]
            messages.append(assistant(tuple(ToolCall(each, "look", "{}") for each in ids)))
            messages += [mt.Message("tool", text("tool"), tool_call_id=each) for each in ids]
            messages += [user()] if sometimes(6) else []
        return messages

    def request():
        return [*orders(8), user(), *([*orders(3), user()] if sometimes(6) else [])]

    messages = [*orders(2), *orders(4), *([assistant()] if sometimes() else [])]
    for _ in range(draw(st.integers(0, 5))):
        messages += [*request(), *loop(), assistant()]
    messages += request()
    opened = len(messages)
    messages += [*loop(), *([assistant()] if sometimes(8) else [])]
    return tuple(messages), opened


def check_pairing(messages):
    waiting = []
    for message in messages:
        if waiting:
            assert (message.role, message.tool_call_id) == ("tool", waiting.pop(0))
        else:
            assert message.role != "tool"
            waiting = [call.id for call in message.tool_calls]
    assert not waiting


def parts_of(messages):
    lists = [message.content for message in messages if isinstance(message.content, tuple)]
    return [part for parts in lists for part in parts if part["type"] != "text"]


def check_rules(names, history, opened, sent):
    if sent == history:
        return
    check_pairing(sent)
    assert all(message.content or message.tool_calls for message in sent)
    calls = [message.tool_calls for message in history]
    assert all(message.tool_calls in calls for message in sent if message.tool_calls)

    system = tuple(message for message in history if message.role in SYSTEM)
    assert sent[: len(system)] == system
    spoken = sent[len(system) :]
    assert not any(message.role in SYSTEM for message in spoken)
    first = next(message for message in history if message.role not in SYSTEM)
    assert spoken[0].role in ("user", first.role)
    assert all(a.role != b.role or a.role == "tool" for a, b in pairwise(spoken))

    loop = history[opened:]
    if names & SHORTEN_LOOPS:
        loop = loop[max((i for i, each in enumerate(loop) if each.tool_calls), default=0) :]
    assert sent[len(sent) - len(loop) :] == loop
    in_loop = [message for message in history[opened:] if message.role == "assistant"]
    start = next((i for i, message in enumerate(sent) if message in in_loop), len(sent))
    asked, request = sent[start - 1], history[opened - 1]
    assert asked.role == "user"
    assert request.text in asked.text
    assert all(part in parts_of([asked]) for part in parts_of([request]))
    assert not any(message.reasoning or message.extra for message in sent[:start])

    parts, words = parts_of(sent), "\n".join(message.text for message in sent)
    assert all(part in parts_of(history) for part in parts)
    for message in history:
        quoted = message.text and message.text in words and len(names) == 1
        if (quoted or not names & DROP_EXCHANGES) and "recent-images" not in names:
            assert all(part in parts for part in parts_of([message]))


async def replay(names, strategy, model, history, opened):
    """Send each request of the conversation, as a client would have. Whether any was changed."""
    stops = [i for i, message in enumerate(history) if message.role == "assistant" and i >= opened]
    heads, changed = set(), False
    for index, message in enumerate(history[:opened]):
        if message.role == "assistant" and index and history[index - 1].role == "user":
            model.policy = message
            await strategy.reply(history[:index], mt.Options())
    for stop in [*stops, len(history)]:
        model.policy = history[stop] if stop < len(history) else "Done."
        model.sent.clear()
        await strategy.reply(history[:stop], mt.Options())
        for sent in model.sent:
            changed |= sent != history[:stop]
            if "A check of that answer found" in sent[-1].text:
                check_pairing(sent)
                assert sent[-1].role == "user"
                continue
            check_rules(names, history[:stop], opened, sent)
            last = sent
        heads.add(repr(last[: len(last) - (stop - opened)]))
    assert len(heads) == 1 or names & SHORTEN_LOOPS, "the rewrite moved under an open loop"
    return changed


def test_every_strategy_and_chain_keeps_a_history_valid(tight_specs, wrap, witness):
    # These exist to turn tool calls, results and recordings into other messages.
    turning = ("text-tools", "transcribe")
    specs = [spec for name, each in tight_specs.items() if name not in turning for spec in each]
    later = st.sampled_from([spec for spec in specs if not spec.startswith(("ergo", "guard"))])
    links = st.tuples(st.sampled_from(specs), st.lists(later, min_size=1, max_size=2))
    chains = links.map(lambda drawn: "+".join([drawn[0], *drawn[1]]))
    changed = set()

    @settings(max_examples=200)
    @given(histories(), st.lists(chains, min_size=6, max_size=6))
    def check(drawn, chained):
        async def every():
            for spec in (*specs, *chained):
                names, model = {link.partition(":")[0] for link in spec.split("+")}, witness()
                try:
                    if await replay(names, wrap(spec, model), model, *drawn):
                        changed.add(spec)
                except AssertionError as error:
                    error.add_note(f"strategy: {spec}")
                    raise

        asyncio.run(every())

    check()
    idle = ("none", "route", "guard", "drift")
    assert set(specs) - changed == {spec for name in idle for spec in tight_specs[name]}


@pytest.mark.parametrize("link", ["ergo", "route:cheap=other,budget_tokens=9"])
def test_a_strategy_that_follows_the_history_must_come_first(link, wrap, witness):
    wrap(f"{link}+merge", witness())
    with pytest.raises(mt.InputError, match="Put it first"):
        wrap(f"merge+{link}", witness())


CALLS = (ToolCall("a", "look", "{}"), ToolCall("b", "look", "{}"))
PARALLEL = (
    mt.Message("user", "What is the weather in Oslo and Rome?"),
    mt.Message("assistant", None, CALLS),
    mt.Message("tool", "Snow in Oslo.", tool_call_id="a"),
    mt.Message("tool", "Sun in Rome.", tool_call_id="b"),
    mt.Message("assistant", "Snow, and sun."),
)


@pytest.mark.parametrize("rounds", [1, 3])
@pytest.mark.parametrize("tail", [0, 3], ids=["ends in a request", "ends in a result"])
@pytest.mark.parametrize(
    "spec",
    [
        *("window:tokens=", "window:turns=", "summary:tokens=", "retrieve:tokens="),
        *("retrieve:top=", "hide-observations:step=1,keep="),
    ],
)
async def test_no_size_parts_a_call_from_its_results(spec, tail, rounds, wrap, witness):
    request, loop = mt.Message("user", "And tomorrow?"), PARALLEL[1 : 1 + tail]
    history, model = (*PARALLEL * rounds, request, *loop), witness()
    for limit in range(1, 2 * size(history)):
        await wrap(f"{spec}{limit}", model).reply(history, mt.Options())
        sent = model.sent[-1]
        check_pairing(sent)
        assert sent[len(sent) - tail :] == loop
        assert sent[-1 - tail].role == "user"
        assert sent[-1 - tail].text.endswith(request.text)
        if limit * (0.8 if spec.startswith("summary") else 1) >= size(history):
            assert sent == history
