import json
import os
from pathlib import Path

import pytest

import manyturn as mt
from manyturn.core.errors import InputError
from manyturn.runs.preference_export import preference_lines
from manyturn.runs.preferences import read_pairs
from support.fakes import FakeModel

ASK, GOOD, BAD = (
    {"role": role, "content": text}
    for role, text in [("user", "Sky?"), ("assistant", "Blue."), ("assistant", "Red.")]
)


def weather(city: str) -> str:
    """The sky over a city."""
    return "sunny"


def clock(zone: int) -> str:
    """The time."""
    return "noon"


def calling(name, arguments):
    return mt.Message("assistant", tool_calls=(mt.ToolCall("c1", name, json.dumps(arguments)),))


@pytest.fixture
def run(tmp_path):
    """A task in plain text and one with calls, each once right and once wrong."""
    replies = [
        *("Go on.", "sunny", "Hm.", "rainy"),
        *("Where?", calling("weather", {"city": "Oslo"}), "sunny"),
        *("Where?", calling("clock", {"zone": 1}), "noon"),
    ]
    tasks = [{"id": name, "shards": [f"Sky {name}?", "Oslo."], "answer": "sunny"} for name in "ab"]
    settings = {"protocols": ["sharded"], "repeats": 2, "concurrency": 1, "progress": False}
    path = tmp_path / "run.db"
    mt.evaluate(tasks, FakeModel(*replies), tools=[weather, clock], out=path, **settings)
    return path


def exported(run):
    path = run.with_suffix(".jsonl")
    path.write_text("".join(preference_lines(run)), "utf-8")
    return path


def test_the_export_reads_back_as_the_same_pairs(run):
    again = exported(run)
    assert list(preference_lines(again)) == list(preference_lines(run))
    calls = [call for pair in read_pairs(again) for call in pair.chosen.calls()]
    assert [len(call.messages) for call in calls] == [1, 3, 1, 3, 5]
    assert all(call.trainable and len(call.request["tools"]) == 2 for call in calls)


def test_trl_trains_on_the_export_with_its_calls_and_puts_loss_on_user_turns(run, tmp_path):
    import datasets
    import trl

    from support.tiny_models import save_tiny_model, tiny_tokenizer

    save_tiny_model(tmp_path / "model")
    rows = datasets.Dataset.from_json(str(exported(run)), cache_dir=str(tmp_path / "cache"))
    config = trl.DPOConfig(
        str(tmp_path / "out"),
        max_steps=1,
        max_length=None,
        per_device_train_batch_size=2,
        use_cpu=True,
        bf16=False,
        save_strategy="no",
        report_to=[],
    )
    tokenizer = tiny_tokenizer()
    trainer = trl.DPOTrainer(
        str(tmp_path / "model"), args=config, train_dataset=rows, processing_class=tokenizer
    )
    batch = trainer.data_collator([trainer.train_dataset[1]])
    with_loss = tokenizer.decode(batch["input_ids"][0][batch["completion_mask"][0].bool()])
    assert with_loss == (
        "Where?<|end|>\n<|start|>user\nOslo.<|end|>\n"
        '<|start|>assistant\n{"city": "Oslo"}<|end|>\n<|start|>tool\nsunny<|end|>\n'
        "<|start|>assistant\nsunny<|end|>\n"
    )
    assert "The sky over a city." in tokenizer.decode(trainer.train_dataset[1]["prompt_ids"])
    assert trainer.train().training_loss == pytest.approx(0.6931, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "record"),
    [
        ("p.jsonl", {"prompt": [ASK], "chosen": [GOOD], "rejected": [BAD]}),
        ("p.jsonl", {"Prompt": "Sky?", "Chosen": "Blue.", "Rejected": "Red."}),
        ("p.jsonl", {"chosen": [ASK, GOOD | {"tool_calls": None}], "rejected": [ASK, BAD]}),
        ("p.json", [{"prompt": "Sky?", "chosen": [ASK, GOOD], "rejected": [ASK, BAD]}]),
        (
            "p.jsonl",
            {
                "input": {"messages": [ASK]},
                "preferred_output": [GOOD],
                "non_preferred_output": [BAD],
            },
        ),
        ("p.csv", "\ufeffprompt;chosen;rejected\r\nSky?;Blue.;Red.\r\nSea?;Wet.;Wet.\r\n"),
    ],
)
def test_each_form_of_file_gives_the_same_pair(tmp_path, name, record):
    (tmp_path / name).write_text(record if isinstance(record, str) else json.dumps(record), "utf-8")
    (line,) = preference_lines(tmp_path / name)
    assert json.loads(line) == {"prompt": [ASK], "chosen": [GOOD], "rejected": [BAD], "tools": "[]"}


def test_replies_in_the_prompt_carry_no_loss(tmp_path):
    record = {"chosen": [ASK, BAD, ASK, GOOD], "rejected": [ASK, BAD, ASK, BAD]}
    (tmp_path / "p.jsonl").write_text(json.dumps(record), "utf-8")
    (pair,) = read_pairs(tmp_path / "p.jsonl")
    assert (pair.first_turn, pair.completion(pair.chosen)) == (1, slice(3, 4))


@pytest.mark.parametrize(
    ("record", "words"),
    [
        ({"prompt": "Sky?", "chosen": "Blue."}, "has no rejected"),
        ({"chosen": "Human: Sky? Blue.", "rejected": "Human: Sky? Red."}, "no prompt"),
        ({"chosen": [ASK], "rejected": [ASK, BAD]}, "a reply of the assistant"),
        ({"prompt": [{"from": "human"}], "chosen": "a", "rejected": "b"}, "role"),
    ],
)
def test_a_bad_record_is_named_by_its_line(tmp_path, record, words):
    (tmp_path / "p.jsonl").write_text("\n" + json.dumps(record), "utf-8")
    with pytest.raises(InputError, match=f"line 2: .*{words}"):
        list(read_pairs(tmp_path / "p.jsonl"))


def test_sides_that_open_differently_are_pairs_but_cannot_be_exported(tmp_path, caplog):
    user = FakeModel("I want a sky report.", "A sky report, please.")
    task = {"prompt": "I want a sky report.", "answer": "sunny"}
    settings = {
        "protocols": ["converse:turns=1"],
        "repeats": 2,
        "concurrency": 1,
        "progress": False,
    }
    mt.evaluate([task], FakeModel("sunny", "rainy"), user=user, out=tmp_path / "r.db", **settings)
    assert len(list(read_pairs(tmp_path / "r.db"))) == 1
    with pytest.raises(InputError, match="no pairs to export"):
        list(preference_lines(tmp_path / "r.db"))
    assert "open differently" in caplog.text


def test_the_stored_format_still_reads():
    (pair,) = read_pairs(Path(__file__).parents[1] / "samples" / "pairs-v1.sqlite")
    assert (pair.first_turn, pair.turns) == (3, 1)
    assert pair.chosen.score.value > pair.rejected.score.value


def test_a_pipe_of_pairs_is_read_from_its_first_byte():
    reader, writer = os.pipe()
    os.write(writer, json.dumps({"prompt": [ASK], "chosen": [GOOD], "rejected": [BAD]}).encode())
    os.close(writer)
    with os.fdopen(reader, "rb"):
        (pair,) = read_pairs(Path(f"/dev/fd/{reader}"))
    assert pair.chosen.messages[-1].text == "Blue."
