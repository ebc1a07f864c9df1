import json
import os
import subprocess
import sys

import pytest

from support.fakes import start_cli, write_tasks
from support.needs import SMALL_MODEL

APP = "py:app.py:echo"


@pytest.fixture(autouse=True)
def files(tmp_path):
    source = "def echo(messages):\n    print('debug')\n    return messages[-1]['content']"
    (tmp_path / "app.py").write_text(source, "utf-8")
    write_tasks(tmp_path / "t.jsonl", 3)


def test_help_loads_nothing_heavy():
    code = "import sys; from manyturn.cli import run; run(['--help']); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "manyturn.cli" in loaded
    assert not {"numpy", "scipy", "aiohttp", "torch", "msgspec", "asyncio"} & set(loaded)


def test_json_is_all_that_standard_output_holds(cli):
    result = cli("eval", "t.jsonl", "--model", APP, "--out", "new/r.db", "--json")
    assert (result.status, "debug" in result.err) == (0, True)
    assert json.loads(result.out) == json.loads(cli("report", "new/r.db", "--json").out)


def test_neither_child_processes_nor_exit_handlers_print_into_the_json(tmp_path):
    source = "import atexit, os\natexit.register(print, 'last')\nos.system('echo child')\n"
    (tmp_path / "loud.py").write_text(f"{source}def chat(messages):\n    return '1'", "utf-8")
    words = "eval", "t.jsonl", "--model", "py:loud.py:chat", "--out", "r.db", "--json"
    out, err = start_cli(*words, cwd=tmp_path).communicate()
    assert len(json.loads(out)["arms"]) == 2 and {"child", "last"} <= set(err.split())


def test_a_source_of_tasks_does_not_print_into_the_json_of_select(cli, tmp_path):
    source = "def tasks():\n    print('debug')\n    return [{'prompt': 'Add 1.', 'answer': 1}]"
    (tmp_path / "source.py").write_text(source, "utf-8")
    result = cli("data", "select", "py:source.py:tasks", "--out", "kept.jsonl", "--json")
    assert (json.loads(result.out)["kept"], "debug" in result.err) == (1, True)


def test_export_has_the_promised_keys_and_never_overwrites_its_run(cli, tmp_path):
    cli(
        "eval",
        "t.jsonl",
        "--model",
        APP,
        "--out",
        "r.db",
        "--protocol",
        "sharded",
        "--scorer",
        "contains",
    )
    lines = cli("export", "r.db").out
    first = json.loads(lines.splitlines()[0])
    expected = {
        "task_id": "t0",
        "model": APP,
        "protocol": "sharded",
        "context": "none",
        "repeat": 0,
        "status": "done",
        "score": 0,
        "rewards": [0, 0, 0],
    }
    assert {key: first[key] for key in expected} == expected
    assert first["messages"][0] == {"role": "user", "content": "How many pets have I?"}
    assert [call["prefix"] for call in first["calls"]] == [1, 3, 5]
    assert cli("export", "r.db", "--out", "r.db").status == 2
    assert cli("export", "absent.db", "--out", "t.jsonl").status == 2
    assert cli("export", "r.db", "--out", "e.jsonl").status == 0
    assert (tmp_path / "e.jsonl").read_text("utf-8") == lines
    assert (tmp_path / "t.jsonl").stat().st_size > 0


def test_any_text_survives_under_a_locale_that_is_not_utf8(tmp_path):
    text = "a\u2028b\u0085c 你好"
    record = json.dumps({"shards": [text], "answer": "nope"}, ensure_ascii=False)
    (tmp_path / "u.jsonl").write_text(record + "\n", "utf-8")
    env = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    for command in (
        f"eval u.jsonl --model {APP} --out r.db",
        "report r.db --html r.html",
        "export r.db",
    ):
        process = start_cli(*command.split(), cwd=tmp_path, env=env)
        out, err = process.communicate()
        assert process.returncode == 0, err
    assert {m["content"] for line in out.splitlines() for m in json.loads(line)["messages"]} == {
        text
    }
    assert "你好" in (tmp_path / "r.html").read_text("utf-8")


def test_a_task_file_runs_code_only_when_trusted(cli, tmp_path):
    (tmp_path / "s.py").write_text("open('ran', 'w').close()\ndef ok(reply): return True", "utf-8")
    (tmp_path / "s.yaml").write_text("- turns:\n  - {user: hi, scorer: 'py:s.py:ok'}\n", "utf-8")
    command = ("eval", "s.yaml", "--model", APP, "--out", "r.db", "--json")
    refused = cli(*command)
    assert (refused.status, (tmp_path / "ran").exists()) == (2, False)
    assert "s.yaml, line 1" in refused.err and "--trust" in refused.err
    (arm,) = json.loads(cli(*command, "--trust").out)["arms"]
    assert (arm["protocol"], arm["score"]) == ("script", 1)


def test_a_registered_name_wins_over_a_file_unless_the_path_is_explicit(cli, tmp_path):
    write_tasks(tmp_path / "recall", 2)
    for source, tasks in [("recall", 5), ("./recall", 2)]:
        result = cli("eval", source, "--model", APP, "--out", f"{tasks}.db", "--limit", 5, "--json")
        assert json.loads(result.out)["arms"][0]["tasks"] == tasks


def test_a_protocol_that_fits_some_tasks_runs_those_and_says_why_not_the_rest(cli, tmp_path):
    (tmp_path / "m.csv").write_text("id,prompt,answer\na,One. Two.,x\nb,One.,x\n", "utf-8")
    result = cli(
        "eval", "m.csv", "--model", APP, "--out", "r.db", "--protocol", "distract", "--json"
    )
    assert json.loads(result.out)["arms"][0]["tasks"] == 1
    assert "leaves out 1 of 2 tasks. Task 'b': it has one shard" in result.err


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        (f"t.jsonl --model {APP} --protocol shard", "Did you mean 'sharded'"),
        (f"t.jsonl --model {APP} --protocol revise", "decoys"),
        (f"t.jsonl --model {APP} --protocol retry:attempts=0", ">= 1"),
        (f"t.jsonl --model {APP} --context nothing", "not among the contexts"),
        (f"t.jsonl --model {APP} --scorer numbr", "Did you mean 'number'"),
        (f"t.jsonl --model {APP} --repeats 0", "1 or more"),
        (f"t.jsonl --model {APP} --repeats many", "--repeats"),
        (f"t.jsonl --model {APP} --repeats 9999999999", "at most"),
        (f"t.jsonl --model {APP} --temperature nan", "0 or more"),
        (f"recal:n=3 --model {APP}", "Did you mean 'recall'"),
        (f"absent.csv --model {APP}", "absent.csv"),
        ("t.jsonl --model gpt-4o", "openai:gpt-4o"),
        ("t.jsonl --model opnai:gpt-4o", "Did you mean 'openai'"),
        ("t.jsonl --model py:app.py", "py:app.py:my_function"),
        ("t.jsonl", "--model"),
    ],
)
def test_bad_input_gets_one_line_with_a_remedy_and_makes_no_run(cli, tmp_path, arguments, remedy):
    result = cli("eval", *arguments.split(), "--out", "r.db")
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert remedy in result.err
    assert not (tmp_path / "r.db").exists()


def test_list_shows_every_kind_with_its_options(cli):
    parts = json.loads(cli("list", "--json").out)
    assert list(parts) == [
        *("models", "tasks", "protocols", "tools", "contexts", "scorers", "voices", "rubrics"),
        *("recipes", "samplers", "rewards", "filters", "estimators", "losses"),
    ]
    assert all(entry["summary"] for entries in parts.values() for entry in entries)
    assert "stop=last" in cli("list", "protocol").out
    assert cli("list", "nonsense").status == 2


@pytest.mark.real_model
def test_the_demo_runs_a_real_model_and_says_how_its_tasks_were_chosen(cli, monkeypatch):
    monkeypatch.setattr(sys.modules["manyturn.cli.demo"], "_TASKS_A_FAMILY", 2)
    result = cli("demo", "--model", f"hf:{SMALL_MODEL}", "--out", "demo.db")
    assert (result.status, "within a small model's reach" in result.text) == (0, True)
    arms = json.loads(cli("report", "demo.db", "--json").out)["arms"]
    assert [(arm["episodes"], arm["completion_tokens"] > 4) for arm in arms] == [(4, True)] * 3
    assert "with focus against" in result.text


@pytest.mark.parametrize(
    ("rest", "words"),
    [
        ([], "--out is missing"),
        (["--out"], "--out requires an argument"),
        (["--out", "r.db", "--context", "none", "focus"], "Did not expect 'focus'. Give each"),
    ],
)
def test_a_flag_left_out_is_told_from_one_left_empty_or_given_too_much(cli, rest, words):
    result = cli("eval", "t.jsonl", "--model", APP, *rest)
    assert result.status == 2 and words in result.err
