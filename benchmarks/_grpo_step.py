"""Takes one whole GRPO step: python _grpo_step.py TRAINER MODEL FOLDER.

Both trainers sample at temperature 1 and train every weight in float32, with no KL term.
"""

import json
import sys
import time
from pathlib import Path

from _engine_work import conversations

TASKS, GROUP, MAX_TOKENS = 2, 8, 32


def prompts(model, count):
    """Requests of 90 tokens for a long story, so that nearly every reply runs to the cap."""
    from transformers import AutoTokenizer

    chats = conversations("plain", AutoTokenizer.from_pretrained(model))
    return [" ".join(chat.requests[:3]) for chat in chats[:count]]


def spaces(text):
    return text.count(" ") / max(1, len(text))


def score(task, messages):
    return spaces(messages[-1]["content"] or "")


def manyturn(model, folder):
    import manyturn as mt
    from manyturn.models.local.threads import spin_briefly

    spin_briefly()  # As the trainer would, were torch not imported for the tokenizer.
    *training, held_out = ({"prompt": text, "answer": ""} for text in prompts(model, TASKS + 1))
    (folder / "train.json").write_text(json.dumps(training), "utf-8")
    (folder / "test.json").write_text(json.dumps([held_out]), "utf-8")
    settings = {
        "model": f"hf:{model},device=cpu",
        "tasks": str(folder / "train.json"),
        "held_out.tasks": str(folder / "test.json"),
        "protocols": "full",
        "scorer": f"py:{__file__}:score",
        "steps": 1,
        "tasks_per_step": TASKS,
        "sampling": f"groups:size={GROUP}",
        "max_tokens": MAX_TOKENS,
        "train_embeddings": True,
    }
    mt.train("grpo", out=folder / "out", settings=settings, progress=False)
    step = json.loads((folder / "out/metrics.jsonl").read_text("utf-8"))
    assert step["grad_norm"] > 0 and step["flat_groups"] == 0, "both must train on every reply"
    return {"seconds": step["sampling_s"] + step["update_s"], "tokens": step["trained_tokens"]}


def trl(model, folder, micro_batch="8"):
    from datasets import Dataset
    from transformers import AutoModelForCausalLM, TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    times, lengths = [], []

    def reward(completions, completion_ids, **_):
        lengths.extend(map(len, completion_ids))
        return [spaces(each[0]["content"]) for each in completions]

    class Clock(TrainerCallback):
        def on_step_begin(self, *_, **__):
            times.append(time.perf_counter())

        on_step_end = on_step_begin

    chats = [[{"role": "user", "content": text}] for text in prompts(model, TASKS)]
    settings = GRPOConfig(
        output_dir=str(folder),
        max_steps=1,
        num_generations=GROUP,
        per_device_train_batch_size=int(micro_batch),
        gradient_accumulation_steps=TASKS * GROUP // int(micro_batch),
        max_completion_length=MAX_TOKENS,
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    GRPOTrainer(
        model=AutoModelForCausalLM.from_pretrained(model, dtype="float32"),
        reward_funcs=reward,
        args=settings,
        train_dataset=Dataset.from_dict({"prompt": chats}),
        callbacks=[Clock()],
    ).train()
    return {"seconds": times[1] - times[0], "tokens": sum(lengths)}


if __name__ == "__main__":
    kind, *settings = sys.argv[1].split(":")
    trainer = {"manyturn": manyturn, "trl": trl}[kind]
    print(json.dumps(trainer(sys.argv[2], Path(sys.argv[3]), *settings)))
