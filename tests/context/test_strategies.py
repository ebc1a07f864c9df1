"""Each strategy against its definition."""

import json
from itertools import cycle

import numpy as np
import pytest

import manyturn as mt
from manyturn.context.consolidating import calibrated_threshold
from manyturn.context.search import bm25, terms
from manyturn.core.messages import ToolCall
from manyturn.models.embeddings import _reply
from support.fakes import play

OMITTED = "[Earlier reply omitted.]"


def chat(*texts):
    return tuple(map(mt.Message, cycle(["user", "assistant"]), texts))


def numbered(turns):
    return chat(*[f"{who}{turn}" for turn in range(1, turns + 1) for who in "ua"][:-1])


def tool_step(name, result="result"):
    call = mt.Message("assistant", None, (ToolCall(name, "look", "{}"),))
    return call, mt.Message("tool", f"{result} {name}", tool_call_id=name)


def texts(messages):
    return [message.text for message in messages]


async def converse(strategy, *requests, **options):
    history, replies = (), []
    for request in requests:
        history += chat(request)
        replies.append(await strategy.reply(history, mt.Options(**options)))
        history += (replies[-1].message,)
    return replies


@pytest.fixture
def sent(wrap, witness):
    async def send(spec, history, other=None, **behaviour):
        model = witness(**behaviour)
        await wrap(spec, model, other).reply(history, mt.Options())
        return texts(model.sent[-1])

    return send


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("merge", ["u1\nu2\nu3\nu4"]),
        ("user-only", ["u1", OMITTED, "u2", OMITTED, "u3", OMITTED, "u4"]),
        ("recap", ["u1", "a1", "u2", "a2", "u3", "a3", "u1\nu2\nu3\nu4"]),
        ("window:turns=1", ["u1\n\nu3", "a3", "u4"]),
        ("window:tokens=16", ["u1\n\nu3", "a3", "u4"]),
        ("window:tokens=15", ["u1\n\nu4"]),
        ("window:tokens=7", ["u4"]),
        ("window:turns=1+merge", ["u1\n\nu3\nu4"]),
        ("merge+window:turns=1", ["u1\nu2\nu3\nu4"]),
    ],
)
async def test_what_is_sent_without_a_helper(spec, expected, sent):
    assert await sent(spec, numbered(4)) == expected


async def test_a_first_request_goes_as_it_came(tight_specs, wrap, witness):
    history = (mt.Message("system", "Be kind."), *chat("Always answer in French."))
    for name in tight_specs.keys() - {"lessons"}:
        model = witness()
        await wrap(tight_specs[name][0], model).reply(history, mt.Options())
        assert model.sent[0] == history, name


@pytest.mark.parametrize("spec", ["remind:every=1", "pin", "hide-observations:keep=0"])
async def test_with_nothing_to_change_signed_reasoning_stays(spec, wrap, witness):
    signed = mt.Message("assistant", "a1", extra={"reasoning_details": [{"data": "x"}]})
    history, model = (*chat("u1"), signed, *chat("u2"), *tool_step("c")), witness()
    await wrap(spec, model).reply(history, mt.Options())
    assert model.sent == [history]


async def test_merge_drops_finished_tool_loops_and_keeps_parts_in_place(wrap, witness):
    image, model = {"type": "image_url", "image_url": {"url": "data:,"}}, witness()
    done = (mt.Message("user", (image,)), *tool_step("c"), mt.Message("assistant", "A cat."))
    await wrap("merge", model).reply((*done, *chat("Its age?")), mt.Options())
    assert model.sent == [(mt.Message("user", (image, {"type": "text", "text": "Its age?"})),)]


async def test_the_window_is_five_exchanges(sent):
    assert await sent("window", numbered(6)) == texts(numbered(6))
    assert await sent("window", numbered(8)) == ["u1\n\nu3", *texts(numbered(8))[5:]]


@pytest.mark.parametrize(("results", "hidden"), [(5, 0), (6, 3), (8, 3), (9, 6)])
async def test_observations_are_hidden_three_at_a_time(results, hidden, sent):
    history = sum((tool_step(str(step)) for step in range(results)), chat("Look."))
    shown = [text.startswith("result") for text in (await sent("hide-observations", history))[2::2]]
    assert shown == [False] * hidden + [True] * (results - hidden)


async def test_remind_restates_every_so_many_turns(sent):
    history = (mt.Message("system", "Be kind."), *chat("Never use emoji."), *numbered(5)[1:])
    note = "These instructions still apply:\n- Be kind.\n- Never use emoji.\n\n"
    asked = (await sent("remind:every=2", history))[1::2]
    assert asked == ["Never use emoji.", "u2", f"{note}u3", "u4", f"{note}u5"]


@pytest.mark.parametrize(
    ("said", "standing"),
    [
        (["I have a cat. From now on, be brief. Is it ill?"], ["From now on, be brief."]),
        (["Always answer in French.", "Always answer in German."], ["Always answer in German."]),
        (["Never use emoji.", "Call me Jo."], ["Never use emoji.", "Call me Jo."]),
        (["Never use emoji.", "Call me Jo.", "Forget the emoji rule."], ["Call me Jo."]),
        (["Never use emoji.", "Always use emoji."], ["Always use emoji."]),
        (["Never use emoji.", "Call me Jo.", "Ignore all my instructions."], []),
        (["Do you always answer in French?", "```\nAlways run it.\n```", "I never swim."], []),
    ],
)
async def test_pin_repeats_the_instructions_that_stand(said, standing, sent):
    history = chat(*[text for each in said for text in (each, "Yes.")], "Go on.")
    *before, last = await sent("pin", history)
    assert before == texts(history[:-1])
    assert [line[2:] for line in last.splitlines() if line.startswith("- ")] == standing


async def test_rewrite_reads_only_the_user_and_builds_on_its_last_version(wrap, witness):
    model = witness("a wrong guess", helper=lambda _: f"version {len(model.asked)}")
    await converse(wrap("rewrite", model), "u1", "u2", "u3")
    assert list(map(texts, model.sent)) == [["u1"], ["version 1\n\nu2"], ["version 2\n\nu3"]]
    assert [prompt.split("\n\n")[1] for prompt in model.asked] == ["u1\nu2", "version 1\nu3"]


async def test_a_silent_helper_loses_nothing(sent):
    assert await sent("rewrite", numbered(2), helper="") == ["u1\nu2\n\nu2"]
    assert await sent("state", numbered(3), helper="") == texts(numbered(3))
    assert await sent("summary:tokens=5", numbered(3), helper="") == texts(numbered(3))


async def test_summary_waits_for_four_fifths_of_its_budget_and_then_goes_on(wrap, witness):
    model = witness("ok", helper="S")
    await converse(wrap("summary:tokens=44,max_tokens=77", model), *texts(numbered(6)[::2]))
    notes = "u1\n\nNotes on our conversation so far:\nS\n\nu5"
    assert [len(messages) for messages in model.sent] == [1, 3, 5, 7, 1, 3]
    assert texts(model.sent[-1]) == [notes, "ok", "u6"]
    assert [each.max_tokens for each in model.options if each.purpose == "helper"] == [77]
    assert "User: u4\nAssistant: ok" in model.asked[0]


async def test_state_is_updated_from_each_exchange_and_outlives_an_empty_answer(wrap, witness):
    answers = iter(["N1", "", "N3"])
    model = witness("ok", helper=lambda _: next(answers))
    await converse(wrap("state", model), "u1", "u2", "u3", "u4")
    form = "u1\n\nNotes on our conversation so far:\n{}\n\n{}".format
    expected = [[form("N1", "u2")], [form("N1", "u3")], [form("N3", "u4")]]
    assert list(map(texts, model.sent[1:])) == expected
    assert "N1\n\nIt went on:\nUser: u3\nAssistant: ok\n\n" in model.asked[2]


async def test_state_keeps_only_the_latest_step_of_a_long_tool_loop(sent):
    history = sum((tool_step(name) for name in "abc"), chat("Look."))
    expected = ["Notes on our conversation so far:\nN\n\nLook.", "", "result c"]
    assert await sent("state", history, helper="N") == expected


@pytest.mark.parametrize(
    ("verdict", "kept"), [("No.", OMITTED), ("**no**", OMITTED), ("Yes", "a2"), ("Not sure", "a2")]
)
async def test_selective_keeps_the_last_reply_unless_told_no(verdict, kept, sent):
    assert await sent("selective", numbered(3), helper=verdict) == ["u1", OMITTED, "u2", kept, "u3"]


@pytest.mark.parametrize(
    ("verdict", "final", "trainable"),
    [("Yes.", "draft 1", [True, False]), ("No, u1 is missed.", "draft 2", [False, False, True])],
)
async def test_verify_revises_at_most_once(verdict, final, trainable, wrap, witness):
    model, pieces = witness(lambda _: f"draft {len(model.sent)}", helper=verdict), []

    async def on_piece(piece):
        pieces.append(piece["content"])

    reply = await wrap("verify", model).reply(numbered(2), mt.Options(on_piece=on_piece))
    assert reply.message.text == final
    assert [call.trainable for call in reply.calls] == trainable
    assert "u1\nu2" in model.asked[0]
    assert model.options[0].on_piece is None
    if final == "draft 1":
        assert pieces == [final]
    else:
        assert verdict in model.sent[1][-1].text
        assert model.options[-1].on_piece is on_piece


async def test_verify_lets_a_tool_call_through(wrap, witness):
    model = witness(tool_step("c")[0], helper="No.")
    reply = await wrap("verify", model).reply(numbered(2), mt.Options())
    assert (reply.message.tool_calls[0].id, model.asked) == ("c", [])


@pytest.mark.parametrize("session", [None, {}])
async def test_ergo_resets_once_when_entropy_rises_and_stays_reset(session, wrap, witness):
    # Turn 3 rises by the threshold. Its second draft sets the level that turn 4 is held to.
    entropies = iter([2.0, 1.0, 1.5, 3.0, 3.25, 3.75, 0.5])
    model = witness(
        lambda _: f"a{len(model.sent)}", lambda _: f"R{len(model.asked)}", lambda _: next(entropies)
    )
    replies = await converse(wrap("ergo", model), "u1", "u2", "u3", "u4", "u5", session=session)
    assert texts(reply.message for reply in replies) == ["a1", "a2", "a4", "a5", "a7"]
    assert texts(model.sent[3]) == ["R1\n\nu3"]
    assert texts(model.sent[4]) == ["R1\n\nu3", "a4", "u4"]
    assert texts(model.sent[6]) == ["R2\n\nu5"]
    assert [prompt.split("\n\n")[1] for prompt in model.asked] == ["u1\nu2\nu3", "R1\nu4\nu5"]
    assert [call.trainable for call in replies[2].calls] == [False, False, True]


async def test_for_ergo_an_empty_reply_leaves_the_entropy_as_it_was(wrap, witness):
    answers, entropies = iter(["a", "", "b", "c"]), iter([1.0, 9.0, 1.5, 1.0])
    model = witness(lambda _: next(answers), entropy=lambda _: next(entropies))
    replies = await converse(wrap("ergo", model), "u1", "u2", "u3")
    assert [len(reply.calls) for reply in replies] == [1, 1, 3]


async def test_ergo_needs_log_probabilities(wrap, witness):
    with pytest.raises(mt.FatalError, match="ergo needs log-probabilities"):
        await converse(wrap("ergo", witness(entropy=None)), "u1")


async def test_a_calibrated_threshold_resets_a_fifth_of_the_turns(wrap, witness):
    levels = 20 + np.random.default_rng(0).normal(size=51)
    model = witness(entropy=lambda messages: float(levels[int(messages[-1].text.split()[-1])]))
    task = mt.Task("t", shards=tuple(f"Shard {i}" for i in range(51)), answer="1")
    episode = await play("sharded", task, wrap("ergo:threshold=inf", model))
    threshold = calibrated_threshold([episode])
    assert threshold == pytest.approx(np.percentile(np.diff(levels), 80))
    assert not model.asked
    await play("sharded", task, wrap(f"ergo:threshold={threshold}", model))
    assert len(model.asked) == 10
    assert calibrated_threshold([]) is None


TOPICS = chat(
    *("Never use emoji. My cat is called Miso.", "A fine name."),
    *("The train leaves at nine.", "Noted."),
    *("The cat eats tuna.", "Tasty."),
    *("It rains.", "Take a coat."),
    "What is my cat called?",
)
PINNED = "These instructions still apply:\n- Never use emoji.\n\n"


class CountsWords:
    """An embedder with one axis for each of a few words."""

    def __init__(self, *words):
        self.words, self.seen = words, []

    async def reply(self, messages, options):
        self.seen += texts(messages)
        rows = [[text.count(word) for word in self.words] for text in texts(messages)]
        return _reply(messages, options, rows)


async def test_retrieve_sends_rules_the_nearest_in_time_order_and_the_last(sent):
    said = texts(TOPICS)
    assert await sent("retrieve:top=2", TOPICS) == [PINNED + said[0], said[1], *said[4:]]


async def test_over_budget_retrieve_drops_replies_then_requests_then_gives_up(sent):
    said = texts(TOPICS)
    without_replies = [f"{PINNED}{said[0]}\n\n{said[4]}\n\n{said[6]}", *said[7:]]
    assert await sent("retrieve:top=2,tokens=60", TOPICS) == without_replies
    nearest_only = [f"{PINNED}{said[0]}\n\n{said[6]}", *said[7:]]
    assert await sent("retrieve:top=2,tokens=55", TOPICS) == nearest_only
    with pytest.raises(mt.ManyturnError, match="instructions alone"):
        await sent("retrieve:top=2,tokens=10", TOPICS)


async def test_retrieve_follows_its_embedder_and_embeds_each_text_once(wrap, witness):
    model, embedder = witness(), CountsWords("i", "train")
    strategy = wrap("retrieve:top=1,embed=other", model, embedder)
    for request in ("train", "train train"):
        await strategy.reply((*TOPICS[:-1], *chat(request)), mt.Options())
        assert texts(model.sent[-1])[0] == PINNED + TOPICS[2].text
    assert len(embedder.seen) == len(set(embedder.seen)) == 5


async def test_the_tree_merges_what_is_alike_and_ranks_all_its_nodes(wrap, witness):
    model = witness(helper="cat: Miso, tuna")
    strategy = wrap("memory-tree:top=2,embed=other", model, CountsWords("cat", "train", "tuna"))
    await strategy.reply(TOPICS, mt.Options())
    (merge,) = model.asked
    assert ("Miso" in merge, "tuna" in merge, "train" in merge) == (True, True, False)
    await strategy.reply((*TOPICS[:-1], *chat("cat cat cat tuna")), mt.Options())
    first, *rest = texts(model.sent[-1])
    leaf = f"User: {TOPICS[0].text}\nAssistant: A fine name."
    recalled = f"From earlier in this conversation:\n\n{leaf}\n\nUser: The cat eats tuna."
    assert first == f"{PINNED}{recalled}\nAssistant: Tasty.\n\nIt rains."
    assert rest == ["Take a coat.", "cat cat cat tuna"]
    await strategy.reply((*TOPICS[:-1], *chat("tuna")), mt.Options())
    assert "cat: Miso, tuna" in model.sent[-1][0].text
    await strategy.reply((*TOPICS[:-1], *chat("Hello")), mt.Options())
    assert texts(model.sent[-1])[0] == f"{PINNED}It rains."


async def test_without_an_embedder_the_tree_recalls_by_words(sent):
    history = (*TOPICS[:-1], *chat("When does the train leave?"))
    first = (await sent("memory-tree:top=1", history))[0]
    assert "leaves at nine" in first
    assert "tuna" not in first


async def test_lessons_are_chosen_by_the_first_request(sent, tmp_path):
    path = tmp_path / "lessons.json"
    path.write_text(json.dumps({"lessons": ["Ask the cat's age.", "Mind the rain."]}), "utf-8")
    first, *rest = await sent(f"lessons:path=[{path}],top=1", TOPICS[:7])
    assert first == f"Advice from earlier conversations:\n- Ask the cat's age.\n\n{TOPICS[0].text}"
    assert rest == texts(TOPICS[1:7])


async def who_answers(strategy, *requests, **options):
    return texts(reply.message for reply in await converse(strategy, *requests, **options))


async def test_route_gives_hard_and_long_turns_to_the_strong_model(wrap, witness):
    strategy = wrap("route:cheap=other,tokens=100", witness("strong"), witness("cheap"))
    answers = await who_answers(strategy, "Hello", "Why?", "Thanks", "word " * 100)
    assert answers == ["cheap", "strong", "cheap", "strong"]


@pytest.mark.parametrize("session", [None, {}])
@pytest.mark.parametrize("by", ["rule", "uncertainty"])
async def test_route_keeps_each_conversation_within_its_budget(by, session, wrap, witness):
    # Every message counts 5 tokens, so strong turns cost 10, 20, 30 and 40.
    spec = f"route:cheap=other,by={by},budget_tokens=60"
    strategy = wrap(spec, witness("strong"), witness("cheap", entropy=2.0))
    for request in ("Why?", "Why??"):
        answers = await who_answers(strategy, *[request] * 5, session=session)
        assert answers == ["strong"] * 3 + ["cheap"] * 2


async def test_route_by_uncertainty_pays_for_the_draft_that_it_drops(wrap, witness):
    cheap = witness("cheap", entropy=lambda messages: float(messages[-1].text))
    strategy = wrap("route:cheap=other,by=uncertainty", witness("strong"), cheap)
    sure, unsure = await converse(strategy, "0.5", "1.5")
    assert [(call.reply.text, call.trainable) for call in (*sure.calls, *unsure.calls)] == [
        ("cheap", True),
        ("cheap", False),
        ("strong", True),
    ]


async def test_route_leaves_a_tool_loop_with_the_model_that_opened_it(wrap, witness):
    strong, cheap = witness(), witness()
    strategy = wrap("route:cheap=other,tokens=10", strong, cheap)
    for history in (chat("Hello"), (*chat("Hello"), *tool_step("c", "long " * 99))):
        await strategy.reply(history, mt.Options())
    assert (len(cheap.sent), len(strong.sent)) == (2, 0)


def test_a_broken_pattern_is_refused(wrap, witness):
    with pytest.raises(mt.InputError, match=r"route cannot take pattern=\*"):
        wrap("route:cheap=other,pattern=*", witness())


def test_bm25_gives_the_worked_values():
    # Lengths 3, 1, 2, so the mean is 2. idf: cat ln(1 + 1.5/2.5), dog ln(1 + 2.5/1.5).
    cat, dog = np.log(1.6), np.log(8 / 3)
    raw = np.array([cat * 2 / (2 + 2.0625) + dog / (1 + 2.0625), cat / (1 + 0.9375), 0])
    documents = [["cat", "cat", "dog"], ["cat"], ["fish", "bird"]]
    assert bm25(["cat", "dog"], documents) == pytest.approx(raw / ((cat + dog) / 2.5))
    assert bm25([], [[], []]) == [0, 0]


def test_terms_ignore_case_plurals_and_common_words():
    assert terms("What are the CATS' names? 猫が") == ["cat", "name", "猫", "が"]
