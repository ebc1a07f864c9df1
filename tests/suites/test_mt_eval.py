from collections import Counter

import pytest

import manyturn as mt
from manyturn.suites.mt_eval import mt_eval
from manyturn.suites.mt_eval_rules import follows
from manyturn.tasks.formats import read_records
from support.fakes import FakeModel, play
from support.suites import arm_of, rows_of, stand_in, tasks_of, verdicts, write_rows

FRONT = "refinement_ablation_irrelevant-front"
TEMPLATE = "{content}|{constraints}|{response}|{num_words}|{num_sent}|{conversation}|{\n}"


def counts(tasks):
    turns = [turn for task in tasks for turn in task.turns]
    return len(tasks), len(turns), sum(turn.checked for turn in turns)


def test_the_published_counts(shared_data):
    folder = shared_data / "mt_eval"
    assert counts(mt_eval(path=str(folder), kind="cls_ablation_gold")) == (20, 120, 20)
    assert counts(front := mt_eval(path=str(folder), kind=FRONT)) == (21, 196, 126)
    assert Counter(sum(turn.fixed for turn in task.turns) for task in front) == {1: 7, 3: 7, 6: 7}
    assert counts(mt_eval(path=str(folder))) == (32, 160, 96)
    rows = {
        file.stem: len({each.line for each in read_records(file)})
        for file in sorted((folder / "raw_data").iterdir())
    }
    assert list(rows.values()) == [40, 140, 32, 40, 100]


def test_refinement_pairs_skills_and_names_the_document_once(shared_data):
    tasks = mt_eval(path=str(shared_data / "mt_eval"), kind="refinement_multi")
    assert counts(tasks) == (20, 240, 240)
    for task in tasks:
        assert [turn.user.startswith("Content:") for turn in task.turns] == [True] + [False] * 11
        lengths = [
            turn.meta["constraints"].count(f"\n{at % 6 + 1}. ")
            for at, turn in enumerate(task.turns)
        ]
        assert lengths == [0, 1, 1, 1, 1, 1] * 2
    with pytest.raises(mt.InputError, match="without their documents"):
        mt_eval(path=str(shared_data / "mt_eval/raw_data/refinement_single_inst.jsonl"))


async def test_classification_needs_no_judge_and_one_call(shared_data, tmp_path):
    file = shared_data / "mt_eval/data/cls_ablation_gold.jsonl"
    conv = rows_of(file)[0]["conv"]
    model = FakeModel(f"It is **{conv[-1]['sys'].upper()}**, I think.", "No idea.")
    arm = await arm_of(f"mt-eval:path={file}", model, tmp_path, limit=2, concurrency=1)
    assert (arm["score"], arm["metrics"]["rating_turn_1"], len(model.requests)) == (0.5, 5, 2)
    sent = model.requests[0][0]
    assert [message.role for message in sent] == ["user", "assistant"] * 5 + ["user"]
    assert [message.text for message in sent[1::2]] == [turn["sys"] for turn in conv[:-1]]


def with_prompts(folder, rows):
    for name in ("mt-bench", "refinement_multi", "refinement_single", "expansion"):
        (folder / "prompts").mkdir(exist_ok=True)
        (folder / f"prompts/{name}_evaluation.txt").write_text(f"{name}|{TEMPLATE}", "utf-8")
    return tasks_of(f"mt-eval:path={write_rows(folder / 'data/x.jsonl', rows)},judge=stand-in")


def turn(name, user, **more):
    return {"id": name, "user": user, "sys": f"Gold {name}", "do_inference": True} | more


async def test_the_judge_gets_counts_and_the_constraints_in_force(tmp_path, monkeypatch):
    judge = stand_in(monkeypatch, '<think>{"Score": 1}</think>{"Rationale": "{}", "Score": 8}')
    opening = turn("1_sum_1", "Content: A tale. \n\nInstruction: Sum up.", inst="Sum up.")
    aside = turn("aside", "Hello.", sys="", do_inference=False)
    more, other = turn("1_sum_2", "Less.", inst="Less."), turn("1_qa_1", "Who?", inst="Who?")
    rows = [
        {"id": "1", "conv": [aside, opening, more, other]},
        {"id": "2", "conv": [opening, other]},
        {"id": "3#1_sum_1", "conv": [opening]},
        {"id": "1_sum_1", "conv": [opening]},
        {"id": 81, "conv": [turn("1", "First."), turn("2", "Second.", inst=None)]},
    ]
    episodes = [
        await play("script", task, FakeModel("I see. It is so."))
        for task in with_prompts(tmp_path, rows)
    ]
    asked = [messages[0].text.split("|") for messages, _ in judge.requests]
    assert asked[0][1:6] == ["A tale.", "1. Sum up.", "I see. It is so.", "5", "2"]
    assert [(each[0], each[2]) for each in asked[1:-2]] == [
        *(("refinement_multi", "1. Sum up.\n2. Less."), ("refinement_multi", "1. Who?")),
        *(("expansion", "Sum up."), ("expansion", "Who?"), ("expansion", "Sum up.")),
        ("refinement_single", "Sum up."),
    ]
    assert (
        asked[-1][6]
        == "User: First.\nAssistant: Gold 1\nUser: Second.\nAssistant: I see. It is so."
    )
    names = {"rating", "rating_turn_1", "rating_turn_2", "rating_turn_3", "rating_after_1"}
    assert episodes[0].score.metrics == dict.fromkeys(names, 8) | {"all_checks_passed": 0}


async def test_without_the_prompts_our_rubric_gets_the_counts(shared_data, monkeypatch, caplog):
    judge = stand_in(monkeypatch, verdicts(lambda prompt: 4))
    task = mt_eval(path=str(shared_data / "mt_eval"), judge="stand-in")[0]
    model = FakeModel("Three words here.")
    assert (await play("script:history=gold", task, model)).score.metrics["rating"] == 4
    assert "3 words in 1 sentences" in judge.requests[0][0][0].text
    assert task.turns[2].assistant[:40] not in judge.requests[0][0][0].text
    assert model.requests[1][0][-2].text == task.turns[2].assistant
    assert caplog.text.count("mt-bench_evaluation.txt is not beside") == 1


RULES = {
    "startend:start_char": ({"letter": "b"}, " Bees.", "A bee."),
    "startend:start_emoji": ({}, "🐝 Bees.", "Bees 🐝"),
    "startend:end_phrase": ({"end_phrase": "More?"}, "'Bees. more?'", "More? Bees."),
    "format:json_format": ({}, '```json\n{"a": 1}\n```', "{a}"),
    "format:bullet_list": ({"num_bullets": 0}, "* a\n* b", "a"),
    "length_constraints:number_words": ({"num_words": 3, "relation": "less than"}, "a b", "a b c"),
    "length_constraints:number_sentences": ({"num_sentences": 2}, "Yes.", "Yes. No."),
    "keywords:existence": ({"keywords": ["bee", "ant"]}, "Ants, bees", "Bees"),
    "change_case:capital_letter": ({}, "BEES", "Bees"),
    "change_case:lowercase": ({}, "bees", "Bees"),
    "punctuation:no_comma": ({}, "Bees", "Bees, ants"),
    "combination:two_responses": ({}, "a\n******\nb", "a\n******\na"),
    "content:placeholder": ({"num_placeholder": 2}, "[a] [b]", "[a]"),
    "format:constrained_response": ({"response_options": ["Yes.", "No."]}, "So: No.", "Maybe."),
}


@pytest.mark.parametrize("rule", RULES)
def test_a_standing_instruction_is_checked_by_rule(rule):
    arguments, good, bad = RULES[rule]
    padded = {"lang": None, "letter": ""} | arguments
    assert [follows(reply, rule, padded) for reply in (good, bad, " ")] == [True, False, False]


async def test_a_file_of_standing_instructions_is_checked_before_it_is_played(tmp_path):
    conv = [turn("instruction", "No commas.", do_inference=False), turn("1", "Hi", sys="")]
    row = {"id": "1", "conv": conv, "inst_name": "punctuation:no_comma", "inst_args": {}}
    (task,) = tasks_of(f"mt-eval:path={write_rows(tmp_path / 'x.jsonl', [row])}")
    assert (await play("script", task, FakeModel("Hello"))).score.metrics["rating"] == 10
    for name, cause in (("a:rhyme", "no instruction"), ("startend:start_char", "inst_args")):
        with pytest.raises(mt.InputError, match=cause):
            tasks_of(
                f"mt-eval:path={write_rows(tmp_path / 'x.jsonl', [row | {'inst_name': name}])}"
            )


async def test_an_ablation_may_repeat_an_id_and_is_rated_by_its_length(tmp_path):
    """The makers number the dialogues of each length from 1, and 27_98 comes out twice."""
    opening = {"user": "Labels:\nArt\nSport", "sys": "ok.", "id": 0, "do_inference": False}
    example = {"user": "A goal", "sys": "Sport", "id": 1, "do_inference": False}
    rows = [
        {"id": "27_98", "conv": [opening, *[example] * shown, {"user": "?", "sys": label, "id": 2}]}
        for shown, label in ((4, "Art"), (9, "Sport"))
    ]
    spec = f"mt-eval:path={write_rows(tmp_path / 'x.jsonl', rows)}"
    assert [task.id for task in tasks_of(spec)] == ["27_98", "27_98#2"]
    metrics = (await arm_of(spec, FakeModel("Art"), tmp_path))["metrics"]
    assert (metrics["rating_after_5"], metrics["rating_after_10"]) == (10, 0)
