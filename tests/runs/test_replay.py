import json
from pathlib import Path

import pytest

import manyturn as mt
from manyturn.runs.checking import check_protocols
from manyturn.runs.logs import read_conversations
from manyturn.runs.logs.writing import add_episodes
from manyturn.runs.mending import as_log
from manyturn.runs.taskset import load_tasks
from support.fakes import FakeModel, forgets, remembers, sum_tasks
from support.judges import as_spec, judging
from support.logs import WEATHER, calling, chat, result, write_lines


@pytest.fixture
def logs(tmp_path):
    def make(*records, name="logs.db"):
        add_episodes(
            tmp_path / name, read_conversations(write_lines(tmp_path / "log", *records)), "test"
        )
        return tmp_path / name

    return make


def replayed(source, model, **settings):
    run = mt.evaluate(source, model, out=source.with_name("new.db"), progress=False, **settings)
    return run, {episode.arm.model: episode for episode in run.episodes()}


def sent(model):
    return [[each.text for each in messages] for messages, _ in model.requests]


def call(city):
    return mt.Message.from_dict(calling("weather", {"city": city}, call_id=""))


def test_with_the_logged_history_each_request_is_the_logged_one(logs, caplog):
    model = FakeModel(call("Oslo"), "No.", "Any time!")
    run, episodes = replayed(logs(WEATHER), model)
    said = [each["content"] for each in WEATHER["messages"]]
    assert sent(model) == [said[:2], said[:4], said[:6]]
    assert all(list(options.tools) == WEATHER["tools"] for _, options in model.requests)
    assert not any(each.extra for messages, _ in model.requests for each in messages)
    assert episodes["fake"].rewards == pytest.approx([1 / 3, 0, 1 / 3])
    assert episodes["logged"].score.value == 1 and "agreement" in caplog.text
    assert run.report().to_dict()["contrasts"][0]["delta"] == pytest.approx(-1 / 3)


def test_with_its_own_history_calls_get_logged_results_or_an_error(logs):
    model = FakeModel(call("Rome"), call("Oslo"), "Wet.", "Bye.")
    _, episodes = replayed(logs(WEATHER), model, protocols=["replay:history=own"])
    unlogged = "Error: The log holds no result for this call."
    assert sent(model)[-1][2:] == ["", unlogged, "", "rain", "Wet.", "Thanks."]
    messages = episodes["fake"].messages
    assert messages[4].tool_calls[0].id == messages[5].tool_call_id != messages[3].tool_call_id
    assert episodes["fake"].score.metrics == {"unlogged_call_rate": 0.5}
    assert [m.text for m in episodes["logged"].messages] == [
        m["content"] for m in WEATHER["messages"]
    ]


def test_a_model_that_never_stops_calling_is_stopped(logs):
    _, episodes = replayed(logs(WEATHER), FakeModel(call("Oslo")), protocols=["replay:history=own"])
    assert (episodes["fake"].ending.reason, episodes["fake"].score.value) == ("max_tool_steps", 0)


def test_an_answer_key_grades_both_arms_and_only_its_reply_is_asked_for(tmp_path):
    source = tmp_path / "old.db"
    old = FakeModel(remembers, name="old")
    mt.evaluate(sum_tasks(3), old, out=source, protocols=["sharded"], repeats=2, progress=False)
    model = FakeModel(forgets)
    run, _ = replayed(source, model, contexts=["none", "merge"])
    figures = run.report().to_dict()
    assert [(arm["model"], arm["context"], arm["tasks"], arm["score"]) for arm in figures["arms"]][
        :2
    ] == [
        ("logged", "none", 6, 1),
        ("fake", "none", 6, 0),
    ]
    assert {(each["a"], each["b"]) for each in figures["contrasts"]} >= {(0, 1), (1, 2)}
    assert len(model.requests) == 12
    replayed(source, model, limit=1)
    assert len(model.requests) == 12 and run.report().to_dict() == figures


def test_a_written_conversation_keeps_its_checks(tmp_path):
    turns = [{"user": "I like tea."}, {"user": "What?", "answer": "tea"}, {"user": "Bye."}]
    mt.evaluate([{"turns": turns}], FakeModel("Coffee."), out=tmp_path / "old.db", progress=False)
    model = FakeModel("Tea.")
    _, episodes = replayed(tmp_path / "old.db", model)
    assert sent(model) == [["I like tea.", "Coffee.", "What?"]]
    assert (episodes["logged"].score.value, episodes["fake"].score.value) == (0, 1)


def test_one_judge_grades_the_logged_and_the_new_replies(cli, logs):
    source = logs(chat("Hi", "splendid", "And?", "shoddy"), chat("Hi", "shoddy"))
    Path("app.py").write_text("def cheap(messages):\n    return 'shoddy'\n", "utf-8")
    judge = as_spec(judging(lambda prompt: 1 if "shoddy" in prompt else 10))
    flags = "--model", "py:app.py:cheap", "--scorer", f"judge:model=[{judge}]"
    done = cli("eval", source, *flags, "--out", "new.db", "--json")
    figures = json.loads(done.out)
    assert [arm["score"] for arm in figures["arms"]] == [0.25, 0], done.err
    assert (figures["contrasts"][0]["tasks"], figures["contrasts"][0]["delta"]) == (2, -0.25)


def test_another_log_with_the_same_ids_is_not_served_the_old_replies(logs):
    replayed(logs(chat("Hi", "first", id=1), name="a.db"), FakeModel("x"))
    _, episodes = replayed(logs(chat("Hi", "second", id=1), name="b.db"), FakeModel("x"))
    assert episodes["logged"].messages[-1].text == "second"


def test_the_log_is_never_the_output(logs):
    source = logs(WEATHER)
    with pytest.raises(mt.InputError, match="another file"):
        mt.evaluate(source, FakeModel("x"), out=source, limit=1)


def test_what_servers_refuse_is_mended(tmp_path):
    messages = [
        {"role": "system", "content": ""},
        {"role": "assistant", "content": "Welcome."},
        {"role": "user", "content": "Go."},
        {"role": "assistant", "content": ""},
        *(calling("web.run", {"pages": [1]}, "0"), result("a", "0"), result("b", "0")),
        calling("web.run", {}, "0"),
    ]
    (episode,) = read_conversations(write_lines(tmp_path / "log", {"messages": messages}))
    log = as_log(episode)
    assert [each.role[0] for each in log.messages] == list("auatat") and log.replies == (2, 4)
    assert [(m.tool_call_id, m.text[:5]) for m in log.messages[3::2]] == [
        ("0", "a\n\nb"),
        ("call00002", "Error"),
    ]
    (function,) = (tool["function"] for tool in log.tools)
    assert (function["name"], function["parameters"]["properties"]["pages"]["type"]) == (
        "web_run",
        "array",
    )


async def test_replay_conforms(logs):
    tasks = load_tasks(logs(WEATHER))
    verdicts = [each async for each in check_protocols(tasks, ["replay", "replay:history=own"])]
    assert verdicts and [str(f) for verdict in verdicts for f in verdict.failures] == []


@pytest.mark.parametrize("history", ["logged", "own"])
def test_real_agents_logs_replay_as_themselves(shared_data, logs, history):
    runs = json.loads((shared_data / "tau_bench/gpt-4o-airline.json").read_bytes())
    chosen = [runs[0], next(each for each in runs if each["traj"][-1]["role"] == "tool")]
    run, _ = replayed(logs(*chosen), FakeModel("Sorry."), protocols=[f"replay:history={history}"])
    logged = [each for each in run.episodes() if each.arm.model == "logged"]
    for episode, original in zip(logged, chosen, strict=True):
        assert episode.score.passed
        assert [m.text for m in episode.messages] == [
            m["content"] or "" for m in original["traj"][:-1]
        ]


@pytest.mark.parametrize(
    ("contexts", "pairs"),
    [
        (["merge"], [("logged none", "fake merge")]),
        (
            ["none", "merge"],
            [
                ("fake none", "fake merge"),
                ("logged none", "fake merge"),
                ("logged none", "fake none"),
            ],
        ),
    ],
)
def test_a_strategy_is_set_against_the_logged_replies_once(logs, contexts, pairs):
    source = logs(chat("Hi", "Hello", "Bye", "Hello"), chat("Yo", "Hey"))
    run, _ = replayed(source, FakeModel("Hello"), contexts=contexts)
    figures = run.report().to_dict()
    names = [f"{arm['model']} {arm['context']}" for arm in figures["arms"]]
    found = {(names[each["a"]], names[each["b"]]): each for each in figures["contrasts"]}
    assert sorted(found) == pairs and len(figures["contrasts"]) == len(pairs)
    contrast = found["logged none", "fake merge"]
    assert (contrast["tasks"], contrast["delta"]) == (2, -0.5)
    headline = " ".join(repr(run.report()).split("\n\n")[0].split())
    assert headline.startswith("fake ") and "under logged replay" in headline
    assert repr(mt.open_run(source).report()).startswith("This run holds 2 conversations, and no")


def test_a_pooled_figure_counts_all_the_replies_of_a_replay(tmp_path):
    answers = [["no_comma"], ["no_comma", "quotation", "title"]]
    turns = [{"user": "Go.", "scorer": "instructions", "answer": each} for each in answers]
    run = mt.evaluate([{"turns": turns}], FakeModel("Hi."), out=tmp_path / "old.db")
    (played,) = run.episodes()
    metrics = replayed(tmp_path / "old.db", FakeModel("Hi."))[1]["fake"].score.metrics
    for each in (played.score.metrics, metrics):
        assert (each["instruction_strict"], each["instruction_strict_of"]) == (0.5, 4)
