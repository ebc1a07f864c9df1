import pytest
import torch

import manyturn as mt
from manyturn.context.drifting import drift_of
from support.fakes import FakeModel, sum_tasks


def test_drift_is_the_log_ratio_that_plain_forward_passes_give(tiny, tmp_path):
    def logprob(tokens):
        ids = torch.tensor([tokens.prompt_ids + tokens.ids])
        with torch.no_grad():
            rows = tiny.reference(ids).logits[0, len(tokens.prompt_ids) - 1 : -1].log_softmax(-1)
        return float(rows.gather(1, torch.tensor(tokens.ids)[:, None]).mean())

    run = mt.evaluate(
        sum_tasks(2),
        f"hf:{tiny.folder}",
        protocols=["sharded"],
        contexts=["none", "drift", "drift+merge"],
        max_tokens=4,
        out=tmp_path / "r.db",
        progress=False,
    )
    plain, measured, _ = list(run.episodes())[:3]
    assert measured.messages == plain.messages
    sampled, reference = measured.turns[2].calls
    assert [each.text for each in reference.messages] == ["\n".join(sum_tasks(1)[0]["shards"])]
    expected = logprob(sampled.tokens) - logprob(reference.tokens)
    assert abs(expected) > 1e-3
    assert drift_of(measured.turns[2].calls) == pytest.approx(expected, abs=1e-4)
    none, own, merged = (arm["turns"]["drift"] for arm in run.report().to_dict()["arms"])
    assert none is None and [point["at"] for point in own["points"]] == [2, 3]
    assert [point["value"] for point in merged["points"]] == pytest.approx([0, 0], abs=1e-4)


def test_a_model_that_cannot_weigh_a_reply_is_left_as_it_is():
    model = FakeModel("Fine.")
    assert mt.with_context(model, "drift") is model
