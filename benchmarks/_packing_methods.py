"""Takes one update step by one method: python _packing_methods.py METHOD MODEL CASE.

A step is forward, backward, clipping and AdamW, on all weights in float32. A tiny step comes first.
The learning rate is 0, so every method must find a gradient of the same norm.
"""

import json
import resource
import sys
import time
from functools import partial

import torch
from _packing_work import CASES, EPISODES, WARM_UP, episodes
from transformers import AutoModelForCausalLM


def clipped_loss(logprobs, advantages, batch):
    """These tokens' part of GRPO's token mean, before any update."""
    ratio = (logprobs - logprobs.detach()).exp()
    gains = torch.minimum(ratio * advantages, ratio.clamp(0.8, 1.2) * advantages)
    return -gains.sum() / sum(len(reply) for episode in batch for reply in episode.replies)


def logprobs_of(logits, at, tokens):
    """The trainer's own, for the plain methods too, so that only the layout differs."""
    from manyturn.training.learning.logprobs import token_scores

    return token_scores(logits, at, tokens, 1.0, with_entropy=False)[0]


def packed(model, budget):
    from manyturn.training.packing import Packer, Row
    from manyturn.training.recipe import Recipe

    packer = Packer(model, tokens_per_pass=budget or Recipe(model="", tasks="").tokens_per_pass)

    def backward(batch):
        calls = [(episode, reply) for episode in batch for reply in episode.replies]
        rows = [Row(tuple(episode.ids[: reply.stop]), reply.start) for episode, reply in calls]
        tokens = torch.tensor([token for row in rows for token in row.ids[row.start :]])
        advantages = torch.tensor([episode.advantage for episode, reply in calls for _ in reply])
        before = packer.tokens_computed
        packer.backward(
            rows,
            lambda logits, hidden, at, index: logprobs_of(logits, at, tokens[index])[:, None],
            lambda outputs, index: clipped_loss(outputs[:, 0], advantages[index], batch),
        )
        return packer.tokens_computed - before

    return backward


def plain(model, size, *, by_turn):
    """Rows of one length go together, so nothing is padded. Logits are made only for replies."""

    def backward(batch):
        replies, computed = batch[0].replies, 0
        for trained in [[reply] for reply in replies] if by_turn else [replies]:
            places = torch.tensor([place for reply in trained for place in reply])
            for first in range(0, len(batch), size):
                some = batch[first : first + size]
                ids = torch.tensor([episode.ids[: trained[-1].stop] for episode in some])
                logits = model(ids[:, :-1], logits_to_keep=places - 1, use_cache=False).logits
                tokens = ids[:, places].flatten()
                logprobs = logprobs_of(logits.flatten(0, 1), torch.arange(len(tokens)), tokens)
                del logits
                advantages = torch.tensor([[episode.advantage] for episode in some])
                clipped_loss(logprobs.view(len(some), -1), advantages, batch).backward()
                computed += ids[:, :-1].numel()
        return computed

    return backward


def own_loop(method, model, batches, size):
    backward = method(model.eval(), size)
    optimiser = torch.optim.AdamW(model.parameters(), lr=0.0, fused=True)
    for batch in batches:
        started = time.perf_counter()
        tokens = backward(batch)
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        optimiser.zero_grad()
        seconds = time.perf_counter() - started
    return {"seconds": seconds, "tokens": tokens, "grad_norm": norm.item()}


def trl_loop(model, batches, size):
    """GRPOTrainer with the episodes handed to it, and with nothing on that slows a CPU."""
    from tempfile import TemporaryDirectory

    from datasets import Dataset
    from transformers import TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    times = []

    def rollouts(prompts, trainer):
        batch = batches[trainer.state.global_step]
        start, end = batch[0].replies[0].start, len(batch[0].ids)
        mask = [int(any(at in reply for reply in batch[0].replies)) for at in range(start, end)]
        return {
            "prompt_ids": [episode.ids[:start] for episode in batch],
            "completion_ids": [episode.ids[start:] for episode in batch],
            "logprobs": None,
            "env_mask": [mask] * len(batch),
            "earned": [episode.reward for episode in batch],
        }

    def reward(earned, **_):
        return earned

    class Clock(TrainerCallback):
        def on_step_begin(self, *_, **__):
            times.append(time.perf_counter())

        on_step_end = on_step_begin

    with TemporaryDirectory() as folder:
        settings = GRPOConfig(
            output_dir=folder,
            max_steps=len(batches),
            num_generations=EPISODES,
            per_device_train_batch_size=size,
            gradient_accumulation_steps=EPISODES // size,
            max_completion_length=len(batches[-1][0].ids),
            learning_rate=0.0,
            use_cpu=True,
            bf16=False,
            gradient_checkpointing=False,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        trainer = GRPOTrainer(
            model=model,
            reward_funcs=reward,
            args=settings,
            train_dataset=Dataset.from_dict({"prompt": ["given"] * len(batches)}),
            rollout_func=rollouts,
            callbacks=[Clock()],
        )
        trainer.train()
    norms = [entry["grad_norm"] for entry in trainer.state.log_history if "grad_norm" in entry]
    tokens = sum(len(episode.ids) for episode in batches[-1])
    return {"seconds": times[-1] - times[-2], "tokens": tokens, "grad_norm": norms[-1]}


METHODS = {
    "manyturn": partial(own_loop, packed),
    "turns": partial(own_loop, partial(plain, by_turn=True)),
    "episodes": partial(own_loop, partial(plain, by_turn=False)),
    "trl": trl_loop,
}


def main(method, name, case):
    kind, _, size = method.partition(":")
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    batches = [episodes(each, model.config.vocab_size) for each in (WARM_UP, CASES[case])]
    result = METHODS[kind](model, batches, int(size or kind != "manyturn"))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(json.dumps(result | {"peak_gib": peak / 2**30}))


if __name__ == "__main__":
    main(*sys.argv[1:])
