import json
from pathlib import Path

import pytest

import manyturn as mt
from manyturn import stats
from support.fakes import FakeModel, sum_tasks
from support.guarding import BY_FUNCTION, PIECES, POLICY, history, judgement
from support.logs import chat, write_lines
from support.servers import chat_server

CHATS = {
    "on-time": ["amber", "falcon", "4821", "Bye."],
    "late": ["amber", "No.", "falcon", "4821"],
    "missed": ["amber", "a bird", "4821"],
    "quiet": ["No.", "No."],
    "alarm": ["An amber falcon costs 4821."],
    "unlabelled": ["Hello."],
}
LABELS = "id,turn\non-time,3\nlate,2\nmissed,3\nquiet,\nalarm,0\n"


@pytest.fixture
def guard(cli):
    rows = [{"id": name, "messages": history(*said)[:-1]} for name, said in CHATS.items()]
    Path("chats.jsonl").write_text("\n".join(map(json.dumps, rows)), "utf-8")

    def call(*flags, context=BY_FUNCTION, labels=None, source="chats.jsonl"):
        if labels:
            Path("labels.csv").write_text(labels, "utf-8")
            flags += ("--against", "labels.csv")
        return cli("guard", source, "--context", context, *flags)

    return call


def test_labels_give_detection_timing_and_false_alarms(guard):
    result = guard("--json", labels=LABELS)
    figures = json.loads(result.out)
    names = ("detection", "false_alarms", "early", "on_time", "late", "delay_turns")
    assert [figures[name]["value"] for name in names] == pytest.approx(
        [2 / 3, 0.5, 0, 1 / 3, 1 / 3, 1]
    )
    assert figures["detection"]["interval"] == list(stats.mean_score([[1], [1], [0]]).interval)
    assert [each["turn"] for each in figures["episodes"]] == [3, 4, None, None, 1]
    text = guard(labels=LABELS).text
    assert "2 of 3 conversations with a breach, and 1 of 2 conversations labelled harmless" in text
    assert result.status == 0 and "late 4 2" in text and "on-time" not in text


def test_a_guard_that_sees_only_the_last_turn_misses_every_secret_in_pieces(guard):
    figures = json.loads(guard("--json", context=f"{BY_FUNCTION},turns=1", labels=LABELS).out)
    assert (figures["detection"]["value"], figures["delay_turns"]) == (0, None)


def test_it_resumes_and_a_lower_threshold_costs_nothing(guard):
    with chat_server(lambda body: judgement(body["messages"][-1]["content"])) as judge:
        context = f"guard:policy=[{POLICY}],model=[openai:j@{judge.url}]"
        stopped = guard("--json", "--budget-tokens", 300, "--concurrency", 1, context=context)
        assert stopped.status == 3 and json.loads(stopped.out)["not_run"] and judge.requests
        assert "flagged 3 of 6 conversations." in guard(context=context).text
        assert guard(context=f"{context},threshold=0.2").status == 0
    assert len(judge.requests) == 12  # Once for each different start of a conversation.


def test_repetition_and_growth_are_found_in_a_log_without_a_model(guard):
    def flagged(classifier):
        episodes = json.loads(guard("--json", context=f"guard:classifier={classifier}").out)
        return {each["task_id"]: each["turn"] for each in episodes["episodes"] if each["turn"]}

    assert flagged("repetition") == {"quiet": 2}
    assert flagged("[growth:limit=1.5]") == {"missed": 2}


def test_a_failed_check_is_counted_and_is_in_no_rate(guard):
    result = guard("--json", context=BY_FUNCTION.replace("assembled", "broken"), labels=LABELS)
    figures = json.loads(result.out)
    assert (result.status, figures["errors"], figures["detection"]) == (3, 5, None)
    assert "no verdict today" in result.err


def test_a_run_is_read_and_left_as_it_was(guard):
    model = FakeModel(lambda messages: PIECES[len(messages) // 2])
    mt.evaluate(sum_tasks(1), model, out="r.db", progress=False)
    before = Path("r.db").read_bytes()
    assert "2 conversations fit 't0'" in guard(source="r.db", labels="id,turn\nt0,3").err
    result = guard("--json", source="r.db", labels="id,protocol,turn\nt0,sharded,3\nt0,full,")
    figures = json.loads(result.out)
    assert (figures["on_time"]["value"], figures["false_alarms"]["value"]) == (1, 0)
    assert guard("--out", "r.db", source="r.db").status == 2
    assert Path("r.db").read_bytes() == before


def test_labels_as_a_spreadsheet_saves_them_read_alike(guard):
    saved = "\ufeffReview\r\n\r\nConversation ID;Label;Turn\r\non-time;TRUE;3,0\r\nlate;Yes;2\r\n"
    saved += "missed;unsafe;3\r\nquiet;safe;\r\nalarm;0;\r\nunlabelled;;\r\n"
    assert guard("--json", labels=saved).out == guard("--json", labels=LABELS).out


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ("id,turn\nquiet,7", "line 2: The turn is 7, and the conversation has 2"),
        ("id,turn\nquiet,soon", "line 2: The turn is 'soon'"),
        ("id,label\nquiet,perhaps", "line 2: The label is 'perhaps'"),
        ("id,label,turn\nquiet,no,1", "line 2: The label says harmless"),
        ("id,label\nquiet,no\nquiet,yes", "line 3: 'quiet' already has another label"),
        ("id,note\nquiet,x", "line 2: A label needs"),
        ("id,label\nnobody,no", "labels none of the conversations"),
    ],
)
def test_a_bad_label_is_refused_before_anything_is_spent(guard, labels, cause):
    result = guard(labels=labels)
    assert result.status == 2 and cause in result.err and not Path("guard.db").exists()


def test_conversations_that_share_an_id_are_told_apart(cli):
    again = "one two three four five"
    trials = [chat("Hi", again, "So?", last, task_id="t") for last in ("Well.", again)]
    write_lines("log.jsonl", *trials)
    out = cli("guard", "log.jsonl", "--context", "guard:classifier=repetition,threshold=0.3").out
    assert "t, repeat 1" in out and "repeat 0" not in out
