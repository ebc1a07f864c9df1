import json

import pytest

import manyturn as mt
from manyturn.runs.taskset import load_tasks
from manyturn.scorers.instructions.kinds import KINDS
from manyturn.scorers.instructions.reading import read_instructions
from support.fakes import FakeModel

RECORD = {
    "key": 1,
    "prompt": "Say hello. Use no comma.",
    "instruction_id_list": ["punctuation:no_comma"],
    "kwargs": [{"num_words": None}],
}


def rows(path):
    return [json.loads(line) for line in path.read_text("utf-8").split("\n") if line]


def test_the_verdicts_and_the_report_agree_with_the_recorded_ones(shared_data, tmp_path):
    folder = shared_data / "ifeval"
    strict, loose = (rows(folder / f"eval_results_{name}.jsonl") for name in ("strict", "loose"))
    replies = {row["prompt"].strip(): row["response"] for row in strict}
    model = FakeModel(lambda messages: replies[messages[-1].text])
    run = mt.evaluate(f"ifeval:path=[{folder}]", model, out=tmp_path / "r.db", progress=False)

    ours, differing, kinds = [], [], set()
    for episode, *recorded in zip(run.episodes(), strict, loose, strict=True):
        reply, given = episode.messages[-1].text, read_instructions(episode.task.answer)
        ours.append([(each.followed(reply), each.loosely_followed(reply)) for each in given])
        kinds.update(each.kind for each in given)
        for at, each in enumerate(given):
            for way, name in enumerate(("strict", "loose")):
                if ours[-1][at][way] != recorded[way]["follow_instruction_list"][at]:
                    differing.append((name, episode.task.id, each.kind))
    pooled = [verdicts for prompt in ours for verdicts in prompt]
    assert (len(ours), len(pooled), kinds) == (360, 544, set(KINDS)) and len(KINDS) == 25
    print(differing)
    for name in ("strict", "loose"):
        assert sum(each[0] == name for each in differing) <= 0.01 * 544, differing

    (arm,) = run.report().to_dict()["arms"]
    print(arm["score"] * 360, arm["metrics"])
    assert arm["protocol"] == "full"
    assert arm["score"] * 360 == pytest.approx(sum(all(s for s, _ in each) for each in ours))
    assert arm["metrics"] == pytest.approx(
        {
            "prompt_loose": sum(all(passed for _, passed in each) for each in ours) / 360,
            "instruction_strict": sum(passed for passed, _ in pooled) / 544,
            "instruction_loose": sum(passed for _, passed in pooled) / 544,
        }
    )
    assert arm["score"] == pytest.approx(239 / 360, abs=0.01)
    assert arm["metrics"]["prompt_loose"] == pytest.approx(274 / 360, abs=0.01)


def test_ids_without_a_language_and_null_arguments_are_read(tmp_path):
    (tmp_path / "input_data.jsonl").write_text(json.dumps(RECORD), "utf-8")
    (task,) = load_tasks(f"ifeval:path=[{tmp_path}]").by_version.values()
    assert (task.id, task.answer) == ("1", [{"kind": "punctuation:no_comma"}])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"kwargs": []}, "line 2: This is not a record of IFEval .*one object"),
        ({"prompt": None}, "line 2: This is not a record of IFEval"),
        ({"instruction_id_list": ["fr:punctuation:no_comma"]}, "line 2: .*no kind of instruction"),
    ],
)
def test_a_bad_record_is_refused_with_its_line(change, cause, tmp_path):
    path = tmp_path / "data.jsonl"
    path.write_text("\n".join(map(json.dumps, [RECORD, RECORD | {"key": 2} | change])), "utf-8")
    with pytest.raises(mt.InputError, match=cause):
        load_tasks(f"ifeval:path=[{path}]")
