import json
from statistics import fmean

import pytest

import manyturn as mt
from manyturn.analysis.judging.labels import read_labels
from manyturn.scorers.judging import Rubric, load_rubric
from manyturn.stats.agreement import agreement, consensus, vote_pairs

FIVE, PAIRS = Rubric(text="a", scale=(1, 5)), Rubric(kind="pairwise", per="turn", text="a")


def votes_in(tmp_path, text, rubric=FIVE):
    (tmp_path / "labels.csv").write_bytes(text.encode())
    return list(read_labels(tmp_path / "labels.csv", rubric).votes.values())


@pytest.mark.parametrize(
    ("text", "votes"),
    [
        ("task_id,label\na,5\na,2.0E+00\nb,\nc,1\n", [[1, 0.25], [0]]),
        ("\ufeffOur labels\r\n\r\nTask ID;Rating;Notes\r\na;4,0;x\r\nb;N/A;\r\n", [[0.75]]),
        ("id,label\na,1\nb,0\n", [[1], [0]]),
        ("id,turn,repeat,label\na,NA,NA,5\n", [[1]]),
        ("id,label\na,Pass\nb,FALSE\nc,80%\nd,1/4\n", [[1], [0], [0.8], [0.25]]),
        ('{"task_id": 7, "label": true, "score": 0}\n{"task_id": "7", "label": 0}\n', [[1, 0]]),
    ],
)
def test_labels_are_read_as_people_write_them(tmp_path, text, votes):
    assert votes_in(tmp_path, text) == votes


@pytest.mark.parametrize(
    ("text", "rubric", "message"),
    [
        ("id,label\na,5\nb,0\n", FIVE, "line 3: The label 0 is not from 1 to 5"),
        ("id,label\na,4\n", load_rubric("consistency"), "line 2: The label 4 is not from 0 to 1"),
        ("id,label\na,fine\n", FIVE, "line 2: 'fine' is no label"),
        ("id,label\n,3\n", FIVE, "line 2: This label has no task_id"),
        ("id,turn,label\na,2,3\n", FIVE, "grades whole conversations"),
        ("id,notes\na,3\n", FIVE, "has no labels"),
        ("id,winner\na,tie\n", PAIRS, "needs two arms"),
        ("id,turn,model_a,model_b,winner\na,0,x,y,x\n", PAIRS, "whole number from 1"),
        ("id,model_a,model_b,winner\na,x,y,z\n", PAIRS, "'z' is no winner"),
    ],
)
def test_a_bad_label_is_refused_with_its_line(tmp_path, text, rubric, message):
    with pytest.raises(mt.InputError, match=message):
        votes_in(tmp_path, text, rubric)


def test_the_agreement_table_of_mt_bench(shared_data, tmp_path):
    folder = shared_data / "mt_bench" / "judgments"
    lines = (folder / "human.jsonl").read_text("utf-8").split("\n")
    (tmp_path / "e.jsonl").write_text("\n".join(x for x in lines if '"expert_' in x), "utf-8")
    experts = read_labels(tmp_path / "e.jsonl", PAIRS).votes
    gpt4 = read_labels(folder / "gpt4_pair.jsonl", PAIRS).votes

    def row(others):
        for turn in (1, 2):
            votes = {subject: own for subject, own in experts.items() if subject.turn == turn}
            pairs = list(vote_pairs(votes, others))
            for chosen in (pairs, [pair for pair in pairs if 0.5 not in pair]):
                yield round(agreement(chosen) * len(chosen)), len(chosen)

    assert list(row(gpt4)) == [(695, 1052), (560, 666), (674, 1036), (560, 660)]
    assert list(row(None)) == [(360, 559), (301, 376), (370, 548), (311, 377)]


def test_the_faithfulness_means_of_mtrag(shared_data, tmp_path):
    rated = shared_data / "mtrag" / "reference_subset_with_human_evaluations.json"
    rows = [
        {"task_id": each["task_id"], "model_id": each["model_id"], "label": rating["value"]}
        for each in json.loads(rated.read_bytes())["evaluations"]
        for rating in each["annotations"]["faithfulness"].values()
    ]
    (tmp_path / "labels.json").write_text(json.dumps(rows), "utf-8")
    labels = read_labels(tmp_path / "labels.json", load_rubric("groundedness"))
    assert len(labels.votes) == 234
    means = {"reference": 3.5513, "gpt-4o": 3.0641, "llama-3.1-405b-instruct": 3.0449}
    for model, mean in means.items():
        own = [consensus(votes) for it, votes in labels.votes.items() if it.traits == (model,)]
        assert 1 + 3 * fmean(own) == pytest.approx(mean, abs=5e-5)
