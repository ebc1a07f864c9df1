"""A short, seeded run of each fuzz target, and what the long one, benchmarks/fuzz.py, found."""

import json
import math

import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st

from manyturn.core.errors import InputError
from manyturn.core.specs import parse_spec
from manyturn.models.http.anthropic_wire import AnthropicWire
from manyturn.models.http.openai_wire import OpenAIWire
from manyturn.runs.logs import read_conversations
from manyturn.scorers.judging.prompts import Question
from manyturn.scorers.judging.reading import read_verdict
from manyturn.tasks import fields
from manyturn.tasks.normalise import normalise
from support.fuzzing import TARGETS, read_answer
from support.logs import chat, write_lines


@pytest.mark.parametrize("name", TARGETS)
def test_damaged_input_is_read_or_refused_cleanly(name, tmp_path):
    accepted = set()

    @settings(max_examples=40 if name == "logs" else 100)
    @given(st.randoms(use_true_random=False))
    def check(rng):
        accepted.add(TARGETS[name](rng, tmp_path, note))

    check()
    assert accepted == {True, False}


def test_a_spec_with_bytes_that_are_not_text_is_refused():
    with pytest.raises(InputError, match="not UTF-8"):
        parse_spec(b"window:turns=\xff".decode(errors="surrogateescape"))


@pytest.mark.parametrize(
    ("wire", "body"),
    [
        (OpenAIWire(True), {"choices": [{"message": {"content": "a"}, "token_ids": [math.inf]}]}),
        (AnthropicWire(), {"content": [{"type": 1}], "stop_reason": "end_turn"}),
    ],
)
async def test_an_answer_with_a_misshapen_field_is_a_failed_attempt(wire, body):
    assert await read_answer(wire, [json.dumps(body).encode()], "application/json") is None


def test_a_trajectory_may_give_its_task_in_words(tmp_path):
    record = {"task_id": 1, "info": {"task": "Book it."}, "traj": chat("a", "b")["messages"]}
    (episode,) = read_conversations(write_lines(tmp_path / "log.jsonl", record))
    assert episode.task.meta == {"task": "Book it."}


def test_a_verdict_is_found_after_a_million_spaces():
    question = Question("", {"yes": 1.0, "no": 0.0}, "", "")
    assert read_verdict(f"Well,{' ' * 10**6}Verdict: yes", "Verdict", question) == "yes"


def test_one_text_of_a_task_has_a_limit(monkeypatch):
    monkeypatch.setattr(fields, "MAX_RECORD_CHARS", 2**20)
    with pytest.raises(InputError, match="prompt may have 1 Mi characters"):
        normalise({"prompt": "a" * (2**20 + 1), "answer": "b"})


def test_a_letter_that_only_folds_to_a_verdicts_makes_none():
    question = Question("", {"yes": 1.0, "no": 0.0}, "", "")
    assert read_verdict("Verdict: ye\u017f", "Verdict", question) is None
