import asyncio
import sqlite3
import sys
import threading

import openai
import pytest
from msgspec.structs import replace

import manyturn as mt
from support.tool_play import TASK, assert_paired, call, calling, results, use


def add(a: int, b: int = 1) -> int:
    return a + b


async def ping() -> str:
    return "pong"


class Counter:
    def __init__(self, task, seed):
        self.count, self.made_for, self._secret = 0, [task.id, seed], 1

    async def bump(self, pauses: int = 0) -> int:
        for _ in range(pauses):
            await asyncio.sleep(0)
        self.count += 1
        return self.count


@pytest.mark.parametrize("arguments", ["", " ", "{}", "null"])
async def test_empty_arguments_mean_none(arguments):
    assert results(await use(ping, mt.ToolCall("a", "ping", arguments))) == ["pong"]


async def test_bad_calls_and_exceptions_go_back_as_results():
    def divide(by: int):
        return 1 / by

    async def leave():
        sys.exit(3)

    def late():
        raise TimeoutError("the bank is slow")

    said = [
        (call("ad"), "There is no tool 'ad'. Did you mean 'add'?"),
        (mt.ToolCall("", "add", '{"a": '), "must be one JSON object"),
        (mt.ToolCall("", "add", "[1]"), "must be one JSON object"),
        (call("add"), "missing required field `a`. add takes: a, b."),
        (call("add", a=1, c=2), "unknown field `c`"),
        (call("add", a="x"), "Expected `int`"),
        (call("divide", by=0), "ZeroDivisionError: division by zero"),
        (call("leave"), "SystemExit: 3"),
        (call("late"), "TimeoutError: the bank is slow"),
    ]
    episode = await use([add, divide, leave, late], *(each for each, _ in said), call("add", a="2"))
    *errors, last = results(episode)
    for error, (_, words) in zip(errors, said, strict=True):
        assert error.startswith("Error: ") and words in error
    assert last == "3"
    assert episode.score.passed
    assert episode.score.metrics == {"tool_calls": 10, "tool_error_rate": 0.9}


async def test_a_failure_outside_the_model_leaves_the_episode_unscored():
    def down():
        raise mt.ManyturnError("The database is down.")

    def fatal():
        raise mt.FatalError("The key is wrong.")

    episode = await use([down, ping], calling(call("down"), call("ping")))
    assert (episode.status, episode.ending.reason) == ("error", "The database is down.")
    with pytest.raises(mt.FatalError):
        await use(fatal, call("fatal"))


async def test_missing_and_repeated_ids_are_replaced_and_others_kept():
    ids = [("call00002", "", "x", "x"), ("x", "y")]
    episode = await use(ping, *(calling(*(mt.ToolCall(i, "ping") for i in each)) for each in ids))
    assert_paired(episode.messages)
    kept = [each.id for message in episode.messages for each in message.tool_calls]
    assert (kept[0], kept[2], kept[5]) == ("call00002", "x", "y")


async def test_a_name_that_servers_refuse_is_an_unknown_tool_and_is_kept_out_of_the_history():
    def get_it(): ...

    episode = await use(get_it, calling(call("get.it"), call(""), call("x" * 70)))
    assert [each.name for each in episode.messages[1].tool_calls] == ["get_it", "_", "x" * 64]
    assert results(episode)[0].startswith("Error: There is no tool 'get.it'")


async def test_the_functions_of_one_reply_run_at_once():
    barrier = threading.Barrier(3)

    def meet(name: str) -> str:
        barrier.wait(timeout=10)
        return name

    assert results(await use(meet, calling(*(call("meet", name=n) for n in "abc")))) == [*"abc"]


async def test_parallel_calls_can_be_turned_off():
    order = []

    async def note(pauses: int):
        for _ in range(pauses):
            await asyncio.sleep(0)
        order.append(pauses)

    reply = calling(call("note", pauses=5), call("note", pauses=0))
    await use(note, reply)
    await use([note, "limits:parallel=false"], reply)
    assert order == [0, 5, 5, 0]


async def test_a_class_is_fresh_each_episode_and_takes_its_calls_in_order():
    for _ in range(2):
        episode = await use(Counter, calling(call("bump", pauses=5), call("bump")), seed=7)
        assert results(episode) == ["1", "2"]
        assert episode.state == {"count": 2, "made_for": ["t", 7]}


async def test_a_class_may_hold_a_sqlite_connection_and_is_closed_after_an_error():
    closed = []

    class Notes:
        def __init__(self):
            self._db = sqlite3.connect(":memory:")
            self._db.execute("CREATE TABLE notes (text)")

        def write(self, text: str):
            self._db.execute("INSERT INTO notes VALUES (?)", (text,))
            raise ValueError("written, all the same")

        def state(self):
            return self._db.execute("SELECT text FROM notes").fetchall()

        def close(self):
            closed.append(self._db.close())

    episode = await use(Notes, call("write", text="hi"), mt.ModelError("down"))
    assert (episode.status, episode.state, closed) == ("error", [["hi"]], [None])


async def test_the_state_takes_any_attribute_and_never_the_key_of_a_client():
    class Seat:
        def __init__(self, beside):
            self.beside = beside

    class Hall:
        def __init__(self):
            self.client = openai.OpenAI(api_key="sk-secret", base_url="http://unused.invalid")
            self.lock, self.seats, self.ring = threading.Lock(), {(0, 1): Seat(None)}, Seat(None)
            self.ring.beside = self.ring

        def loop(self):
            (rows := []).append(rows)
            return rows

    episode = await use(Hall, call("loop"))
    assert results(episode) == ["[[...]]"]
    assert episode.state == {
        "client": "<OpenAI>",
        "lock": "<lock>",
        "seats": {"[0,1]": {"beside": None}},
        "ring": "<Seat>",
    }


async def test_a_constructor_that_fails_is_not_the_models_fault():
    class Broken:
        def __init__(self):
            raise KeyError("url")

        def get(self): ...

    reason = (await use(Broken)).ending.reason
    assert reason.startswith("The tools Broken failed to start: KeyError: 'url' (test_tool_env.py")


async def test_a_stuck_call_times_out_and_never_blocks_the_end():
    release, closed = threading.Event(), threading.Event()

    class Stuck:
        def wait(self):
            release.wait()

        def close(self):
            closed.set()

    async def hang():
        await asyncio.Event().wait()

    episode = await use([Stuck, hang, "limits:timeout_s=0.05"], call("hang"), call("wait"))
    assert [text[:35] for text in results(episode)] == ["Error: No result came within 0.05 s"] * 2
    assert episode.score.passed
    release.set()
    assert closed.wait(10)


async def test_long_output_keeps_its_ends_and_half_characters_are_replaced():
    def talk():
        return "\ud800" + "a" * 49 + "-" * 5000 + "z" * 50

    episode = await use([talk, "limits:output_chars=100"], call("talk"))
    assert results(episode) == [f"?{'a' * 49}\n[5,000 characters left out]\n{'z' * 50}"]


async def test_calls_past_the_cap_are_answered_but_not_run():
    episode = await use([Counter, "limits:calls=2"], calling(*[call("bump")] * 3))
    assert results(episode) == ["1", "2", "Error: Not run: one reply may hold at most 2 calls."]


async def test_the_step_cap_is_for_each_turn_and_is_scored_with_the_figures():
    task, tools = replace(TASK, shards=("One.", "Two.")), [ping, "limits:steps=2"]
    two = [call("ping")] * 2
    assert (await use(tools, *two, "So?", *two, task=task, protocol="sharded")).score.passed
    episode = await use(tools, *two, *two)
    assert episode.ending == mt.Ending("truncated", "max_tool_steps")
    assert episode.score == mt.Score(0.0, metrics={"tool_calls": 2, "tool_error_rate": 0})
    assert_paired(episode.messages)


async def test_an_overflow_keeps_the_score_so_far_and_the_figures():
    task = mt.Task("t", turns=(mt.ScriptTurn("One.", "yes"), mt.ScriptTurn("Two.", "yes")))
    replies = "yes", call("ping"), mt.ContextOverflowError("full")
    score = (await use(ping, *replies, task=task, protocol="script")).score
    assert (score.value, score.metrics["tool_calls"]) == (0.5, 1)


async def test_the_users_tools_are_hidden_from_the_assistant():
    class Phone:
        user_tools = ("restart",)

        def restart(self): ...
        def status(self): ...

    episode = await use(Phone, call("restart"))
    offered = episode.turns[0].calls[0].request["tools"]
    assert [tool["function"]["name"] for tool in offered] == ["status"]
    assert "There is no tool 'restart'" in results(episode)[0]


def spoken(episode):
    return [
        message.text if message.role == "user" else message.role for message in episode.messages
    ]


CHANGING = replace(TASK, shards=("Book a table.", "For two."))


async def test_an_interruption_follows_the_results_of_the_nth_tool_step():
    episode = await use(ping, *[call("ping")] * 3, task=CHANGING, protocol="interrupt:after=2")
    step = ["assistant", "tool"]
    assert spoken(episode) == ["Book a table.", *step, *step, "For two.", *step, "assistant"]
    assert episode.score.metrics["interrupted_rate"] == 1


async def test_an_agent_that_finishes_first_gets_the_change_as_the_next_turn_and_only_once():
    episode = await use(ping, "Booked.", call("ping"), task=CHANGING, protocol="interrupt")
    assert spoken(episode)[1:] == ["assistant", "For two.", "assistant", "tool", "assistant"]
    assert episode.score.metrics["interrupted_rate"] == 0


@pytest.mark.parametrize(("reply", "value"), [("done", 1), ("three", 0)])
async def test_an_interruption_takes_back_a_decoy_and_notices_a_stale_answer(reply, value):
    task = replace(CHANGING, decoys=(mt.Decoy("For three.", "three", replaces=2),))
    episode = await use(ping, call("ping"), reply, task=task, protocol="interrupt")
    assert spoken(episode)[0] == "Book a table.\nFor three."
    assert spoken(episode)[3] == 'Wait, I was wrong to say "For three." I meant: "For two."'
    assert (episode.score.value, episode.score.metrics["stale_rate"]) == (value, 1 - value)


async def test_interrupt_needs_something_to_change():
    with pytest.raises(mt.NotApplicableError, match="one shard"):
        await use(ping, protocol="interrupt")


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ({"close": lambda self, ticket: None}, "close is no tool"),
        ({"state": lambda self, ticket: None}, "state is no tool"),
        ({"user_tools": ("bumb",)}, "user_tools names 'bumb'.*Did you mean"),
        ({"task_tools": "bumb"}, "task_tools names 'bumb'"),
    ],
)
async def test_a_class_that_would_offer_other_tools_than_it_means_to_is_refused(members, words):
    with pytest.raises(mt.InputError, match=words):
        await use(type("Desk", (Counter,), members))


async def test_of_calls_at_once_the_one_that_stops_the_run_is_not_hidden_by_another():
    def spoil():
        raise mt.ManyturnError("No score.")

    def stop():
        raise mt.FatalError("No key.")

    with pytest.raises(mt.FatalError):
        await use([spoil, stop], calling(call("spoil"), call("stop")))
