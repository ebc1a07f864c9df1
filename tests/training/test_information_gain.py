import numpy as np
import pytest
import torch
from msgspec.structs import replace
from pytest import approx
from transformers import AutoTokenizer

import manyturn as mt
from manyturn.core.errors import InputError
from manyturn.core.tasks import ScriptTurn
from manyturn.envs.toolset import Toolset
from manyturn.training.model.policy import Policy
from manyturn.training.recipe import Recipe
from manyturn.training.scaling.team import Team
from support.fakes import FakeModel
from support.rewarding import NINE, paid, played, rewards_of
from support.tiny_models import save_tiny_model

TASK = replace(NINE, answer="Oslo")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("gain")


@pytest.fixture(scope="module")
def chance(folder):
    """The answer's probability by a plain pass of transformers."""
    model = save_tiny_model(folder, vocab_size=261)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens([" Rome"])
    tokenizer.save_pretrained(folder)

    @torch.no_grad()
    def chance(call, answer="Oslo", lead="The answer is "):
        text = tokenizer.apply_chat_template(
            [message.to_dict() for message in call.messages],
            tools=call.request.get("tools"),
            add_generation_prompt=True,
            tokenize=False,
        )
        given, gold = tokenizer([text + lead, answer], add_special_tokens=False).input_ids
        logprobs = model(torch.tensor([given + gold])).logits[0, len(given) - 1 :].log_softmax(-1)
        return logprobs[range(len(gold)), gold].mean().exp().item()

    return chance


@pytest.fixture(scope="module")
def policy(folder, chance):
    with Policy(Recipe(model=f"hf:{folder}", tasks="t"), Team()) as policy:
        policy.load()
        yield policy


def gains(chance, sample, **words):
    chances = [chance(turn.calls[-1], **words) for turn in sample.episode.turns]
    assert len(set(chances)) > 1
    return approx([*np.diff(chances), sample.episode.score.value], rel=1e-2, abs=1e-9)


async def test_a_turn_earns_the_rise_in_the_answers_probability(policy, chance, monkeypatch):
    sample, reads, read = await played("sharded", "a", "b", "Oslo", task=TASK), [], policy.logprobs
    monkeypatch.setattr(policy, "logprobs", lambda rows: reads.append(rows) or read(rows))
    assert await paid("information-gain", sample, policy) == gains(chance, sample)
    assert await paid("information-gain", await played("full", "Oslo", task=TASK), policy) == [1]
    assert list(map(len, reads)) == [3]


async def test_the_probe_follows_the_context_that_the_policy_saw(policy, chance):
    model = mt.with_context(FakeModel("a"), "state")
    sample = await played("sharded", task=TASK, model=model)
    assert [call.purpose for call in sample.episode.turns[-1].calls] == ["helper", "policy"]
    assert "Notes on" in str(sample.episode.turns[-1].calls[-1].messages)
    assert await paid("information-gain", sample, policy) == gains(chance, sample)


async def test_the_probe_keeps_the_tools_in_the_prompt(policy, tmp_path, monkeypatch):
    (tmp_path / "t.py").write_text("def look() -> str:\n    return 'x'\nTOOLS = [look]", "utf-8")
    tools, reads, read = Toolset(f"py:{tmp_path / 't.py'}:TOOLS"), [], policy.logprobs
    monkeypatch.setattr(policy, "logprobs", lambda rows: reads.extend(rows) or read(rows))
    await paid("information-gain", await played("sharded", "a", task=TASK, tools=tools), policy)
    assert ["look" in policy.tokenizer.decode(row.ids) for row in reads] == [True] * 3


@pytest.mark.parametrize(
    ("fields", "answer", "lead"),
    [
        ({"answer": "Rome"}, " Rome", "So:"),
        ({"answer": ["Oslo", "Christiania"]}, "Oslo", "So: "),
        ({"answer": ["fig", "yam"], "scorer": "set"}, "fig, yam", "So: "),
        ({"answer": {"n": 1}, "scorer": "json"}, '{"n": 1}', "So: "),
        ({"answer": 0}, "0", "So: "),
    ],
)
async def test_only_the_answers_own_tokens_count(policy, chance, fields, answer, lead):
    sample = await played("sharded", "a", task=replace(NINE, **fields))
    expected = gains(chance, sample, answer=answer, lead=lead)
    assert await paid("information-gain:lead=So:", sample, policy) == expected


@pytest.mark.parametrize(
    "fields",
    [
        {"answer": None},
        {"answer": " "},
        {"answer": r"\d+", "scorer": "regex"},
        {"answer": "assert f()", "scorer": "Code"},
        {"turns": (ScriptTurn("a", "1"),)},
    ],
)
def test_a_task_with_no_answer_to_state_is_refused_up_front(fields):
    with pytest.raises(InputError, match="task 'mute' has none"):
        rewards_of("information-gain", tasks=[NINE, replace(NINE, id="mute", **fields)])
