"""The losses that need no rewards, against TRL's trainers and against one plain pass a turn."""

import copy
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest
import torch
from msgspec.structs import replace

from manyturn.training.learning.learner import Learner
from manyturn.training.packing.tree import Tree
from manyturn.training.samples import trained
from manyturn.training.scaling.team import Team
from support.learning import (
    BarePolicy,
    Threads,
    flat,
    optimiser_steps,
    random_samples,
    recipe_of,
)
from support.studying import chats, dataset_of, preferences, talk, write_lines
from support.tiny_models import TEMPLATE, tiny_tokenizer

UNCLIPPED = {"optimiser__max_grad_norm": 0}
OWN_LOSS = """
def loss(logprobs, reference, labels, groups):
    return (labels * (logprobs - reference)).mean() ** 2
"""


def logits_of(model, ids, start):
    return model(torch.tensor([ids[:-1]])).logits[0, start - 1 :].log_softmax(-1)


def logprobs_of(model, row):
    return logits_of(model, row.ids, row.start)[
        range(len(row.ids) - row.start), row.ids[row.start :]
    ]


def moved(tiny, tokens_per_pass=1024):
    policy = BarePolicy(tiny.reference, tokens_per_pass)
    policy.model.model.norm.weight.data *= 0.8
    return policy


def samples_of(data, start):
    """One batch, with its reference."""
    for example in data.training:
        for side in filter(None, (*example.sides, example.mismatched)):
            side.reference = torch.cat([logprobs_of(start, row) for _, row in side.rows()]).tolist()
    return [each for at, example in enumerate(data.training) for each in example.samples(at)]


def update(recipe, policy, samples):
    with optimiser_steps() as steps:
        figures = Learner(recipe, policy, Team(), with_critic=False).update(samples, 1)
    return figures, steps[0][1]


def assert_same(ours, loss, model):
    figures, gradient = ours
    expected = flat(torch.autograd.grad(loss, list(model.parameters())))
    assert figures["loss"] == pytest.approx(loss.item(), abs=1e-4)
    assert (gradient - expected).norm() < 1e-4 * expected.norm()


def theirs(kind, records, model, tmp_path, start=None, **settings):
    """TRL's own tokenising, masks, collation and loss. Also gives the order that it chose."""
    import trl
    from datasets import Dataset

    # It counts what a template writes after a turn's end as part of the reply, so this has nothing.
    template = TEMPLATE.replace("<|end|>\n", "<|end|>")
    if kind == "SFT":
        marked = "{% if m.role == 'assistant' %}{% generation %}{{ m.content }}<|end|>"
        marked += "{% endgeneration %}{% else %}{{ m.content }}<|end|>{% endif %}"
        head, _, tail = template.partition("{{ m.content }}")
        template = head + marked + tail.partition("<|end|>")[2]
    arguments = getattr(trl, f"{kind}Config")(
        str(tmp_path),
        per_device_train_batch_size=len(records),
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        report_to="none",
        **settings,
    )
    trainer = getattr(trl, f"{kind}Trainer")(
        model,
        args=arguments,
        train_dataset=Dataset.from_list(records),
        processing_class=tiny_tokenizer(template),
        **({"ref_model": copy.deepcopy(start)} if start else {}),
    )
    prepared = list(trainer.train_dataset)
    return trainer.compute_loss(trainer.model, trainer.data_collator(prepared)), prepared


@pytest.fixture
def tight():
    return tiny_tokenizer(TEMPLATE.replace("<|end|>\n", "<|end|>"))


def test_sft_is_trls(tiny, tmp_path, tight):
    records, policy = [*chats(2), {"messages": talk("Hi", "A longer reply.")}], moved(tiny)
    model = copy.deepcopy(policy.model)
    loss, _ = theirs("SFT", records, model, tmp_path, assistant_only_loss=True)
    data = dataset_of("sft", write_lines(tmp_path / "d.jsonl", records), tight, **UNCLIPPED)
    assert_same(update(data.recipe, policy, samples_of(data, tiny.reference)), loss, model)


def replies(*texts):
    return talk(*texts, first="assistant")


@pytest.mark.parametrize("sft", [0, 0.5])
def test_dpo_is_trls(tiny, tmp_path, tight, sft):
    records = [
        {
            "prompt": talk("Keep 1.", "Ok.", "Say it."),
            "chosen": replies("1"),
            "rejected": replies("No"),
        },
        {"prompt": talk("Hi"), "chosen": replies("Hello there."), "rejected": replies("Hello.")},
    ]
    policy = moved(tiny)
    model = copy.deepcopy(policy.model)
    mixed = {"loss_type": ["sigmoid", "sft"], "loss_weights": [1, sft]} if sft else {}
    loss, _ = theirs("DPO", records, model, tmp_path, tiny.reference, **mixed)
    path = write_lines(tmp_path / "d.jsonl", records)
    data = dataset_of("dpo", path, tight, loss=f"dpo:sft={sft}", **UNCLIPPED)
    assert abs(loss.item() - math.log(2)) > 0.01
    assert_same(update(data.recipe, policy, samples_of(data, tiny.reference)), loss, model)


def test_kto_is_trls(tiny, tmp_path, tight):
    said = {"Hi": "Hello.", "Keep 1.": "No", "Why?": "Because.", "Bye": "See you soon."}
    records = [
        {"prompt": talk(text), "completion": replies(said[text]), "label": at != 1}
        for at, text in enumerate(said)
    ]
    policy = moved(tiny)
    model = copy.deepcopy(policy.model)
    loss, order = theirs("KTO", records, model, tmp_path, tiny.reference, undesirable_weight=2.0)
    logs = [{"messages": e["prompt"] + e["completion"], "score": int(e["label"])} for e in order]
    path = write_lines(tmp_path / "d.jsonl", logs)
    data = dataset_of("kto", path, tight, loss="kto:bad=2", **UNCLIPPED)
    # So that the shuffled batch is in their order.
    places = [data.training.index(each) for each in data.batch(1)]
    data.training[:] = [data.training[places.index(at)] for at in range(len(places))]
    data.mismatch()
    ours = update(data.recipe, policy, samples_of(data, tiny.reference))
    assert ours[0]["drift"] > 0.1
    assert_same(ours, loss, model)


def plain_loss(name, data, model):
    def gains(side):
        own = [logprobs_of(model, row) for _, row in side.rows()]
        known = torch.tensor(side.reference).split(list(map(len, own)))
        return torch.stack([(now - before).sum() for now, before in zip(own, known, strict=True)])

    def h(side):
        count = len(side.weights)
        phi = [0.7**t * (1 - 0.7 ** (count - t)) / (1 - 0.7**count) for t in range(count)]
        return (gains(side) * (torch.tensor(phi) if name == "dmpo" else 1)).sum()

    sides = [side for example in data.training for side in example.sides]
    if name == "sft":
        rows = [(s.weights[turn], logprobs_of(model, row)) for s in sides for turn, row in s.rows()]
        return -sum(w * each.sum() for w, each in rows) / sum(w * len(each) for w, each in rows)
    if name == "kto":
        k = max(0, torch.stack([h(each.mismatched) for each in data.training]).mean().item())
        return torch.stack([1 - (0.1 * s.label * (h(s) - k)).sigmoid() for s in sides]).mean()
    margins = torch.stack([h(e.sides[0]) - h(e.sides[1]) for e in data.training])
    if name == "own":
        return (margins.sum() / sum(len(each.reference) for each in sides)) ** 2
    return -(0.1 * margins).sigmoid().log().mean()


@pytest.mark.parametrize("tokens_per_pass", [32, 250])
@pytest.mark.parametrize("name", ["sft", "dpo", "dmpo", "kto", "own"])
def test_packed_updates_are_those_of_one_pass_a_turn(tiny, tmp_path, name, tokens_per_pass):
    records = preferences(3)
    for record in records:  # Later turns do not see it, so no row extends another.
        record["chosen"][0]["reasoning_content"] = "Hm."
    (tmp_path / "mine.py").write_text(OWN_LOSS, "utf-8")
    settings = {"sft": {"examples__discount": 0.5}, "own": {"loss": f"py:{tmp_path}/mine.py:loss"}}
    path = write_lines(tmp_path / "d.jsonl", records)
    data = dataset_of(name.replace("own", "dpo"), path, **UNCLIPPED | settings.get(name, {}))
    if name == "kto":
        data.mismatch()
    policy, samples = moved(tiny, tokens_per_pass), samples_of(data, tiny.reference)
    model = copy.deepcopy(policy.model)
    assert_same(update(data.recipe, policy, samples), plain_loss(name, data, model), model)


def test_pairs_that_fit_a_pass_are_computed_once_with_their_prefix_once(tiny, tmp_path):
    data = dataset_of("dpo", write_lines(tmp_path / "d.jsonl", preferences(4)))
    rows = [[row for side in each.sides for _, row in side.rows()] for each in data.training]
    sizes = [len(Tree.of(each).ids) for each in rows]
    policy = moved(tiny, max(sizes))
    policy.reference = None
    update(data.recipe, policy, samples_of(data, tiny.reference))
    assert policy.packer.tokens_computed == sum(sizes)
    assert sizes[0] < len(rows[0][1].ids) + len(rows[0][-1].ids) - rows[0][0].start


def taught_samples():
    rng, samples = Random(0), []
    for each in random_samples(rng, size=2):
        turns = tuple(replace(turn, calls=turn.calls[-1:]) for turn in each.episode.turns)
        samples.append(
            replace(
                each,
                episode=replace(each.episode, turns=turns),
                advantages=(),
                weights=(rng.choice([0, 0.5]), 1)[-len(turns) :],
                teacher_prompts=tuple((0, rng.randrange(9, 12), 8) for _ in turns),
            )
        )
    return samples


@pytest.mark.parametrize("tokens_per_pass", [16, 1024])
@pytest.mark.parametrize("loss", ["distill", "distill-sampled"])
def test_distillation_is_that_of_one_pass_a_turn(tiny, loss, tokens_per_pass):
    recipe = recipe_of(loss=loss, tokens_per_pass=tokens_per_pass, optimiser={"max_grad_norm": 0})
    policy, samples, terms = moved(tiny, tokens_per_pass), taught_samples(), []
    model = copy.deepcopy(policy.model)
    for sample in samples:
        for turn, _, tokens in trained(sample):
            own = logits_of(model, tokens.prompt_ids + tokens.ids, len(tokens.prompt_ids))
            other = logits_of(tiny.reference, sample.teacher_prompts[turn] + tokens.ids, 3).detach()
            term = torch.nn.functional.kl_div(other, own, reduction="none", log_target=True).sum(-1)
            if loss == "distill-sampled":
                own, other = (each[range(len(own)), tokens.ids] for each in (own, other))
                term = -(own - own.detach()).exp() * (other - own.detach())
            terms += [(sample.weights[turn], each) for each in term]
    expected = sum(weight * each for weight, each in terms) / sum(weight for weight, _ in terms)
    assert_same(update(recipe, policy, samples), expected, model)


@pytest.mark.parametrize("name", ["kto", "distill"])
def test_a_team_makes_the_update_of_one_process(tiny, tmp_path, name):
    recipe, samples = recipe_of(loss=name, optimiser={"max_grad_norm": 0}), taught_samples()
    if name == "kto":
        data = dataset_of(name, write_lines(tmp_path / "d.jsonl", preferences(1)), **UNCLIPPED)
        data.mismatch()
        recipe, samples = data.recipe, samples_of(data, tiny.reference)
    figures, gradient = update(recipe, moved(tiny), samples)
    shared = [None] * 3, threading.Barrier(3, timeout=30), threading.Lock()

    def take_part(rank):
        with shared[2]:
            learner = Learner(recipe, moved(tiny), Threads(rank, *shared), with_critic=False)
            return learner.update(samples, 1)

    with optimiser_steps() as steps, ThreadPoolExecutor(3) as pool:
        found = list(pool.map(take_part, range(3)))
    assert found == [pytest.approx(figures, rel=1e-3, abs=1e-5)] * 3
    assert max((each - gradient).norm() for _, each in steps) < 1e-4 * gradient.norm()
