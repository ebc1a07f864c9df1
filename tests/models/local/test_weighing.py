import pytest
import torch

import manyturn as mt
from manyturn.models.local import CHOICES_FIELD
from manyturn.scorers.judging import grade, load_judge, load_rubric
from support.judges import chat
from support.tiny_models import tiny_tokenizer


async def test_the_chances_of_choices_are_those_of_a_plain_forward_pass(tiny):
    tokenizer, model = tiny_tokenizer(), load_judge(f"hf:{tiny.folder}")
    options = mt.Options(prefill="N:", max_tokens=8, extra={CHOICES_FIELD: [" 1", " 2", " 10"]})
    try:
        reply = await model.reply(chat("Hi"), options)
        result = await grade(model, load_rubric("Be kind."), chat("Hi", "Answer: 10"))
    finally:
        await model.close()
    text = "<s><|start|>user\nHi<|end|>\n<|start|>assistant\nN: 1"
    with torch.no_grad():
        ids = torch.tensor([tokenizer.encode(text, add_special_tokens=False)])
        first, second = tiny.reference(ids).logits[0, -2:].softmax(-1)
    zero, one, two = tokenizer.convert_tokens_to_ids(["0", "1", "2"])
    ones, ten = float(first[one] / (first[one] + first[two])), float(second[zero])
    expected = {" 1": ones * (1 - ten), " 2": 1 - ones, " 10": ones * ten}
    assert reply.message.extra[CHOICES_FIELD] == pytest.approx(expected, rel=1e-3)
    (call,) = result.calls  # Random weights write nothing readable, and are a judge all the same.
    chances = call.reply.extra[CHOICES_FIELD]
    assert sum(chances.values()) == pytest.approx(1) and call.purpose == "judge"
    assert result.value == pytest.approx(sum(int(n) * p for n, p in chances.items()) / 10)
