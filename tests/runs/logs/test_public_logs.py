"""The figures of public logs, which their own description gives."""

import json
import zipfile
from collections import Counter

import pytest

import manyturn as mt
from manyturn.runs.logs import read_conversations
from support.logs import write_lines


def roles(episodes):
    return Counter(message.role for episode in episodes for message in episode.messages)


def calls(episodes):
    return [call for each in episodes for message in each.messages for call in message.tool_calls]


def arms(cli, run="run.db"):
    return {arm["model"]: arm for arm in json.loads(cli("report", run, "--json").out)["arms"]}


@pytest.mark.parametrize(
    ("name", "format", "count", "said"),
    [
        ("sharegpt_toolcall.json", "sharegpt", 40, {"user": 105, "assistant": 135, "tool": 30}),
        ("sharegpt_plain.json", "sharegpt", 20, {"user": 39, "assistant": 39}),
        ("openai_messages.jsonl", "openai", 3, {"user": 3, "assistant": 6, "tool": 4}),
        (
            "openai_function_call_legacy.jsonl",
            "openai",
            12,
            {"system": 12, "user": 12, "assistant": 12},
        ),
        # Two of the seven user messages hold only tool results, three in all.
        ("anthropic_messages.jsonl", "anthropic", 4, {"user": 5, "assistant": 4, "tool": 3}),
    ],
)
def test_chat_logs(cli, shared_data, name, format, count, said):
    path = shared_data / "chat_logs" / name
    first, again = (json.loads(cli("import", path, "--out", "r.db", "--json").out) for _ in "12")
    assert (first["formats"], first["added"]) == ({format: count}, count)
    assert (again["added"], again["present"]) == (0, count)
    episodes = list(mt.open_run("r.db").episodes())
    assert roles(episodes) == said
    for episode in episodes:
        offered = episode.turns[0].calls[0].request.get("tools", [])
        made = calls([episode])
        assert {call.name for call in made} <= {tool["function"]["name"] for tool in offered}
        assert all(call.id and isinstance(json.loads(call.arguments), dict) for call in made)
        results = [each.tool_call_id for each in episode.messages if each.role == "tool"]
        assert results == [call.id for call in made][: len(results)]


def test_thinking_is_reasoning_and_a_prefill_is_no_reply(shared_data):
    _, thought, prefill, _ = read_conversations(shared_data / "chat_logs/anthropic_messages.jsonl")
    assert (
        thought.messages[1].reasoning.startswith("The user wants") and not thought.messages[1].text
    )
    assert prefill.messages[-1].extra["weight"] == 0 and not prefill.turns[0].calls[0].trainable


def test_a_zipped_chatgpt_export_gives_the_current_branches(shared_data, tmp_path):
    with zipfile.ZipFile(tmp_path / "export.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(
            shared_data / "chat_logs/chatgpt_export/conversations.json", "x/conversations.json"
        )
        archive.writestr("x/user.json", '{"email": "someone@example.com"}')
        archive.writestr("__MACOSX/x/._conversations.json", b"\0\5")
    episodes = list(read_conversations(tmp_path / "export.zip"))
    assert [len(each.messages) for each in episodes] == [16, 5, 7]
    asked = [each.text for each in episodes[2].messages if each.role == "user"]
    assert asked == ["hi there", "hi again", "tell me a joke"]
    assert [call.name for call in calls(episodes)] == ["browser"] * 4
    assert all(
        each.text and each.tool_call_id for each in episodes[0].messages if each.role == "tool"
    )


def test_tau_bench(cli, shared_data):
    assert (
        cli("import", shared_data / "tau_bench/gpt-4o-airline.json", "--out", "run.db").status == 0
    )
    arm, episodes = arms(cli)["gpt-4o-airline"], list(mt.open_run("run.db").episodes())
    assert (arm["tasks"], arm["episodes"], arm["score"]) == (16, 64, 14 / 64)
    expected = {"1": 0.2188, "2": 0.0833, "3": 0.0625, "4": 0.0625}
    assert arm["pass_hat_k"] == pytest.approx(expected, abs=1e-4)
    assert arm["pass_at_k"]["4"] == pytest.approx(0.5625)
    assert (roles(episodes).total(), len(calls(episodes))) == (1948, 431)
    assert arm["endings"] == {"finished": 61, "max_turns": 3}


def test_lost_in_conversation(cli, shared_data):
    files = sorted((shared_data / "lost_in_conversation/logs").iterdir())
    assert cli("import", *files, "--out", "run.db").status == 0
    found = {}
    for episode in mt.open_run("run.db").episodes():
        attempts = sum(e["content"]["type"] == "answer-evaluation" for e in episode.state["log"])
        passed = bool(episode.score and episode.score.passed)
        row = 1, passed, episode.status == "unscored", len(episode.turns), attempts
        before = found.get(episode.arm.model, [0] * 5)
        found[episode.arm.model] = [a + b for a, b in zip(before, row, strict=True)]
    assert found == {
        "meta-llama/llama-3.1-8b-instruct": [24, 11, 0, 290, 201],
        "google/gemini-2.5-flash": [24, 14, 2, 299, 169],
        "gpt-4o-mini": [11, 2, 0, 140, 108],
    }


def test_gsm8k_solutions_are_scored_as_their_makers_flagged_them(cli, shared_data):
    folder = shared_data / "gsm8k"
    tasks = f"gsm8k:path={folder / 'test.jsonl'}"
    done = cli(
        "import", folder / "example_model_solutions.jsonl", "--tasks", tasks, "--out", "run.db"
    )
    assert done.status == 0
    assert {name: round(arm["score"] * 200) for name, arm in arms(cli).items()} == {
        "6b_finetuning": 45,
        "6b_verification": 75,
        "175b_finetuning": 65,
        "175b_verification": 110,
    }
    scores = [episode.score for episode in mt.open_run("run.db").episodes()]
    assert all(score.value == score.metrics["recorded_score"] for score in scores)


def test_ifeval_responses_find_their_prompts(cli, shared_data):
    folder = shared_data / "ifeval"
    responses, verdicts = (
        list(map(json.loads, (folder / name).read_bytes().split(b"\n")[:40]))
        for name in (
            "en_input_response_data_claude-3-haiku-20240307.jsonl",
            "eval_results_strict.jsonl",
        )
    )
    write_lines("haiku.jsonl", *reversed(responses))
    cli("import", "haiku.jsonl", "--tasks", f"ifeval:path={folder}", "--out", "run.db")
    found = {each.task.prompt: each.score.passed for each in mt.open_run("run.db").episodes()}
    agreed = sum(
        found[each["prompt"].strip()] == each["follow_all_instructions"] for each in verdicts
    )
    assert len(found) == 40 and agreed >= 38  # The recorded verdicts on two rows are random.


def test_mt_bench_answers_are_played_through_their_questions(cli, shared_data, tmp_path):
    folder = shared_data / "mt_bench"
    answers = folder / "reference_answer/gpt-4.jsonl"
    assert "--tasks" in cli("import", answers, "--out", "run.db").err
    (tmp_path / "rater.py").write_text(
        "def rate(messages):\n    return 'Rating: [[10]]'\n", "utf-8"
    )
    tasks = f"mt-bench:path={folder},judge=[py:rater.py:rate]"
    assert cli("import", answers, "--tasks", tasks, "--out", "run.db").status == 0
    arm, first = arms(cli)["gpt-4"], next(mt.open_run("run.db").episodes())
    assert (arm["protocol"], arm["episodes"], arm["score"]) == ("script", 24, 1)
    recorded = json.loads(answers.read_bytes().split(b"\n")[0])["choices"][0]["turns"]
    assert [each.text for each in first.messages[1::2]] == recorded
    assert [each.text for each in first.messages[::2]] == [turn.user for turn in first.task.turns]
