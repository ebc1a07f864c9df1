"""Whole jobs that learn from data or from a teacher, on a tiny model."""

import asyncio
import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import manyturn as mt
from manyturn.runs.logs import read_conversations
from manyturn.runs.logs.writing import add_episodes
from manyturn.training.learning.learner import Learner
from manyturn.training.model.policy import Policy
from manyturn.training.model.weights import Weights
from support.studying import UNREWARDED, chats, preferences, write_lines
from support.tiny_jobs import figures_in
from support.tiny_models import save_tiny_model, tiny_tokenizer

TEACHER = """
def lists(messages):
    with open(__file__ + ".calls", "a") as calls:
        print(len(messages), file=calls)
    return "+".join(messages[-1]["content"].split())
"""


@pytest.fixture
def job(tiny, tmp_path, monkeypatch):
    """Trains by a built-in recipe, on the data or tasks that suit it."""
    monkeypatch.chdir(tmp_path)
    write_lines(Path("chats.jsonl"), chats(9))
    write_lines(Path("pairs.jsonl"), preferences(9))
    tasks = [{"id": f"t{n}", "shards": ["Go", f"a{n}", f"b{n}"]} for n in range(6)]
    write_lines(Path("keyless.jsonl"), tasks)
    write_lines(Path("tasks.jsonl"), [task | {"answer": f"b{n}"} for n, task in enumerate(tasks)])

    def train(name, out="out", **settings):
        given = {"data": "chats.jsonl" if name in ("sft", "user") else "pairs.jsonl"}
        if "distill" in name:
            given = {"tasks": "tasks.jsonl", "tasks_per_step": 2, "examples.cut_off": True}
        given |= {"model": f"hf:{tiny.folder}", "optimiser.lr": 0.003, "max_tokens": 3}
        given |= {key.replace("__", "."): value for key, value in settings.items()}
        return mt.train(name, out=out, settings=given, progress=False).report().to_dict()

    return train


def weights(folder):
    return torch.cat([each.flatten() for each in load_file(f"{folder}/model.safetensors").values()])


@pytest.fixture
def updates(monkeypatch):
    """The samples of each update. It is interrupted at the step `updates.stop`."""

    class Updates(list):
        stop = None

    seen, update = Updates(), Learner.update

    def watched(self, samples, step):
        if step == seen.stop:
            seen.stop = None
            raise asyncio.CancelledError
        seen.append(samples)
        return update(self, samples, step)

    monkeypatch.setattr(Learner, "update", watched)
    return seen


@pytest.mark.parametrize("name", UNREWARDED)
def test_each_recipe_takes_real_steps_and_ends_with_a_result(name, job, tiny):
    report = job(name, steps=2)
    assert all(each["grad_norm"] > 0 and each["loss"] > 0 for each in figures_in(Path("out")))
    assert not torch.equal(weights("out"), weights(tiny.folder))
    assert {arm["model"] for arm in report["arms"]} == {"before", "after"}
    if "distill" not in name:
        assert report["contrasts"][0]["delta"] > 0


def test_sft_needs_only_a_model_and_data_and_says_what_it_did(job, cli, tiny):
    command = (
        "train",
        "sft",
        "--out",
        "o",
        "--set",
        f"model={tiny.folder}",
        "--set",
        "data=chats.jsonl",
    )
    first = cli(*command)
    assert first.status == 0 and first.out.startswith("Held-out loss went from "), first.err
    assert "Training on 8 conversations with 104 reply tokens" in first.err
    assert "step 2/2: loss " in first.err and first.out.endswith("manyturn serve --model hf:o\n")
    again = cli(*command, "--json")
    before, after = (arm["metrics"]["loss"] for arm in json.loads(again.out)["arms"])
    assert f"from {before:.3f} to {after:.3f}" in first.out and "step 1" not in again.err
    assert "Resuming after step 2 of 3" in cli(*command, "--set", "examples.epochs=3").err


@pytest.mark.parametrize("name", ["kto", "self-distill"])
def test_resuming_is_exact_and_the_reference_is_read_once(name, job, updates, monkeypatch):
    settings = {"examples__epochs": 2, "examples__per_step": 8, "save_every": 1}
    monkeypatch.setattr(Weights, "starting", None)  # No second model is ever loaded.
    whole = job(name, "whole", **settings)
    updates.stop = 2
    with pytest.raises(asyncio.CancelledError):
        job(name, **settings)
    read, logprobs = [], Policy.logprobs
    monkeypatch.setattr(Policy, "logprobs", lambda *given: read.append(1) or logprobs(*given))
    assert job(name, **settings)["contrasts"] == whole["contrasts"]
    assert torch.equal(weights("out"), weights("whole"))
    assert len(read) == (name == "kto")  # The held-out examples, after training.


def test_data_may_move_but_not_change(job):
    job("sft", steps=1)
    shutil.move("chats.jsonl", "moved.jsonl")
    job("sft", steps=2, data="moved.jsonl")
    Path("moved.jsonl").write_text(
        Path("moved.jsonl").read_text("utf-8").replace("Ok", "OK"), "utf-8"
    )
    with pytest.raises(mt.InputError, match="the data has changed"):
        job("sft", steps=3, data="moved.jsonl")
    assert len(figures_in(Path("out"))) == 2


def test_with_data_tasks_give_the_usual_result(job):
    report = job("dpo", steps=1, tasks="tasks.jsonl", lora=True, kl=0.1)
    assert {arm["protocol"] for arm in report["arms"]} == {"full", "sharded"}
    assert figures_in(Path("out"))[0]["examples"] == 4


def test_a_teacher_answers_the_facts_so_far_once_and_needs_no_key(job, updates):
    Path("teacher.py").write_text(TEACHER, "utf-8")
    settings = {"teacher__model": "py:teacher.py:lists", "examples__per_step": 9}
    report = job("self-distill", tasks="keyless.jsonl", **settings)
    assert Path("teacher.py.calls").read_text("utf-8").split() == ["1"] * (1 + 6 * 2)
    assert {each.status for each in mt.open_run("out/teacher.db").episodes()} == {"unscored"}
    assert len(updates) == 2 and len(updates[0]) + report["arms"][0]["episodes"] == 6
    first, *later = updates[0][0].episode.turns
    decode = tiny_tokenizer().decode
    middle, last = (decode(turn.calls[0].tokens.ids) for turn in later)
    number = middle[4]
    assert (middle, last) == (f"Go+a{number}<|end|>", f"Go+a{number}+b{number}<|end|>")
    assert not first.calls and middle in decode(later[1].calls[0].tokens.prompt_ids)


def test_a_teacher_can_answer_the_users_of_a_log(job, updates):
    Path("teacher.py").write_text(TEACHER, "utf-8")
    add_episodes(Path("log.db"), read_conversations(Path("chats.jsonl")), "chats")
    settings = {"teacher__model": "py:teacher.py:lists", "protocols": "replay:history=own"}
    job("self-distill", tasks="log.db", steps=1, **settings)
    said = tiny_tokenizer().decode(updates[0][0].episode.turns[1].calls[0].tokens.ids)
    assert said.startswith("Keep+") and said.endswith("+Say+it.<|end|>")


def test_the_teacher_sees_one_message_with_only_what_has_been_said(job, updates):
    stages = [{"max_turns": 2, "steps": 1}]
    report = job("distill", steps=2, tasks="keyless.jsonl", curriculum=stages)
    early, whole = (batch[0] for batch in updates)
    assert (early.weights, whole.weights) == ((0, 1), (0, 0, 1))
    for sample in (early, whole):
        said = "\n".join(sample.episode.task.shards[: len(sample.weights)])
        shown = tiny_tokenizer().decode(sample.teacher_prompts[-1])
        assert shown == f"<s><|start|>user\n{said}<|end|>\n<|start|>assistant\n"
    assert [(each["unscored"], "score" in each) for each in figures_in(Path("out"))] == [
        (0, False)
    ] * 2
    assert report["arms"][0]["protocol"] == "likelihood"


def test_a_larger_teacher_must_have_the_same_tokenizer(job):
    save_tiny_model(Path("large"), hidden_size=48, vocab_size=264)
    job("distill", steps=1, teacher__model="hf:large", examples__turns="all", protocols="full")
    assert figures_in(Path("out"))[0]["loss"] > 0.1
    (other := tiny_tokenizer()).add_tokens(["word"])
    other.save_pretrained("large")
    with pytest.raises(mt.InputError, match="another tokenizer"):
        job("distill", "refused", teacher__model="hf:large")
    assert not Path("refused").exists()


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("sft", {"data": "none.jsonl"}, "none.jsonl"),
        ("sft", {"examples__max_length": 8}, "8 tokens"),
        ("sft", {"examples__min_score": 1}, "9 without a score"),
        ("kto", {"data": "chats.jsonl"}, "9 without a score"),
        ("dpo", {"data": "chats.jsonl"}, "chosen"),
        ("user", {"tasks": "tasks.jsonl"}, "measure an assistant"),
        ("self-distill", {"data": "chats.jsonl"}, "makes the data"),
        ("self-distill", {"teacher__context": "marge"}, "Did you mean 'merge'"),
        ("distill", {"teacher__context": "rewrite"}, "only scores"),
        ("distill", {"teacher__model": "openai:m"}, "cannot score tokens"),
    ],
)
def test_what_cannot_work_is_refused_before_any_file_is_made(job, name, settings, words):
    with pytest.raises(mt.InputError, match=words):
        job(name, **settings)
    assert not Path("out").exists()
