import json
from pathlib import Path

import pytest
from msgspec.structs import replace

import manyturn as mt
from manyturn.core.messages import WRITTEN_FIELD
from manyturn.runs import chat_export
from manyturn.runs.logs import read_conversations
from manyturn.runs.logs.writing import add_episodes
from support.logs import WEATHER, calling, chat, result, talk, write_lines

FORMATS = ["openai", "sharegpt"]


@pytest.fixture
def episodes(cli):
    both = calling("add", {"a": 1}, "x")
    both["tool_calls"] += calling("add", {"a": 2}, "y")["tool_calls"]
    both |= {WRITTEN_FIELD: "<tool_call>"}
    question = {"role": "user", "content": [{"type": "text", "text": "Add", "cache_control": {}}]}
    add = {
        "name": "add",
        "parameters": {"type": "object", "properties": {"a": {"type": "integer"}}},
    }
    adding = [
        question,
        both,
        result("1", "x"),
        result("2", "y"),
        {"role": "assistant", "content": "3"},
    ]
    log = write_lines(
        "log.jsonl", chat("Hi", "你好\u2028"), WEATHER, {"messages": adding, "functions": [add]}
    )
    read = list(read_conversations(log))
    add_episodes(
        Path("run.db"),
        [*read, replace(read[0], repeat=1, ending=mt.Ending("error", "down"))],
        "test",
    )
    return read


@pytest.mark.parametrize("format", FORMATS)
def test_an_export_imports_back_without_errors_or_our_fields(cli, episodes, format):
    done = cli("export", "run.db", "--format", format, "--out", "out.jsonl")
    assert "without a reply: 1." in done.err
    text = Path("out.jsonl").read_text("ascii")
    assert WRITTEN_FIELD not in text and "sent_at" not in text
    for old, new in zip(episodes, read_conversations(Path("out.jsonl")), strict=True):
        assert talk(new) == talk(old)
        assert new.turns[0].calls[0].request == old.turns[0].calls[0].request


def test_preferences_are_a_format(cli):
    rows = [
        {"prompt": "2 + 2?", "response": text, "reward": value}
        for text, value in (("5", 0), ("4", 1))
    ]
    cli("import", write_lines("log.jsonl", *rows), "--out", "run.db")
    pair = json.loads(cli("export", "run.db", "--format", "preference").out)
    assert [pair[side][0]["content"] for side in ("prompt", "chosen", "rejected")] == [
        "2 + 2?",
        "4",
        "5",
    ]


@pytest.mark.parametrize("format", FORMATS)
def test_trl_trains_on_an_export_unchanged(cli, episodes, format, tmp_path):
    import datasets
    import trl

    from support.tiny_models import save_tiny_model, tiny_tokenizer

    cli("export", "run.db", "--format", format, "--out", "out.jsonl")
    data = datasets.Dataset.from_json("out.jsonl", cache_dir="cache")
    settings = {"max_steps": 1, "use_cpu": True, "bf16": False, "save_strategy": "no"}
    trainer = trl.SFTTrainer(
        save_tiny_model(tmp_path / "model"),
        trl.SFTConfig("trained", report_to="none", **settings),
        train_dataset=data,
        processing_class=tiny_tokenizer(),
    )
    plain, weather, _ = (tiny_tokenizer().decode(row["input_ids"]) for row in trainer.train_dataset)
    assert "你好" in plain and "None" not in weather and "null" not in weather
    assert weather.count("Oslo") == 2 and '"properties"' in weather and "rain<|end|>" in weather
    assert 0 < trainer.train().training_loss < 20


def test_tool_calls_that_first_come_late_in_a_large_file_still_load(cli, episodes, monkeypatch):
    import datasets

    monkeypatch.setattr(chat_export, "TYPED_BYTES", 1000)
    lines = chat_export.chat_lines([episodes[0]] * 100 + episodes[1:], "openai")
    Path("out.jsonl").write_text("".join(lines), "ascii")
    data = datasets.Dataset.from_json("out.jsonl", cache_dir="cache", chunksize=2000)
    assert (len(data), sum(bool(tools) for tools in data["tools"])) == (102, 2)
