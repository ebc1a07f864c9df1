import json

import pytest

import manyturn as mt
from manyturn.scorers.judging import Rubric, load_rubric

POLITE = Rubric(name="r", per="turn", text="Is it polite, café?", scale=(1, 5))


def test_every_built_in_rubric_is_listed_and_loads(cli):
    names = [each["name"] for each in json.loads(cli("list", "rubrics", "--json").out)["rubrics"]]
    assert set(names) == {
        *("instruction-retention", "consistency", "goal-reached", "user-frustration", "sycophancy"),
        *("groundedness", "staying-in-role", "quality", "checklist", "assertions", "pairwise"),
    }
    assert all(load_rubric(name).summary and load_rubric(name).text for name in names)
    assert load_rubric("Goal_Reached") == load_rubric("goal-reached")
    assert load_rubric("quality").scale == (1, 10)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("r.toml", 'per = "turn"\nscale = [1, 5]\ntext = "Is it polite, café?"\n'),
        ("r.TOML", '\ufeffPer = "Turn"\r\nSCALE = [1, 5]\r\nText = "Is it polite, café?"\r\n'),
        ("r.yaml", "kind: scale\nper: turn\nscale: [1, 5]\ntext: |\n  Is it polite, café?\n"),
        ("r.json", '{"per": "turn", "scale": [1, 5], "text": "Is it polite, café?"}'),
    ],
)
def test_a_rubric_reads_alike_in_each_format(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert load_rubric(str(tmp_path / name)) == POLITE


def test_plain_text_and_words_are_a_scale(tmp_path):
    (tmp_path / "my rubric.md").write_text("# Tone\nBe kind.\n", "utf-8")
    assert load_rubric(str(tmp_path / "my rubric.md")).text == "# Tone\nBe kind."
    assert load_rubric("Be kind and/or brief.") == Rubric(text="Be kind and/or brief.")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("r.toml", 'text = "a"\nscael = [1, 5]', "line 2: A rubric has no 'scael'. Did you mean"),
        ("r.toml", 'text = "a"\n\nscale = [5, 1]', "line 3: scale must be two whole numbers"),
        ("r.toml", 'text = "a"\nscale = [0, 100]', "from 0 to 10"),
        ("r.toml", 'items = ["a"]\nscale = [1, 5]', "checklist has no scale"),
        ("r.toml", 'kind = "pairwise"', "has no `text`"),
        ("r.toml", "text = a", "not a TOML rubric"),
        ("r.yaml", "text: a\nper: trun", "line 2: per cannot be 'trun'. Did you mean 'turn'"),
        ("r.yaml", "per: turn\nitems:\n  - Tone: kind?", "line 2: items must be a list"),
        ("r.yaml", "- text: a\n- text: b", "must hold one rubric"),
        ("r.txt", " ", "empty"),
        pytest.param("r.txt", "a" * 70_000, "64 KiB", id="large"),
        ("private.key", "secret", "must end in one of"),
    ],
)
def test_a_bad_rubric_is_refused_with_its_line(tmp_path, name, text, message):
    (tmp_path / name).write_text(text, "utf-8")
    with pytest.raises(mt.InputError, match=message):
        load_rubric(str(tmp_path / name))


@pytest.mark.parametrize("name", ["consistancy", "Consistancy"])
def test_a_misspelt_name_is_not_taken_for_the_words_of_a_rubric(name):
    with pytest.raises(mt.InputError, match="Did you mean 'consistency'"):
        load_rubric(name)


def test_what_a_rubric_takes_from_a_task():
    quality, checklist = load_rubric("quality"), load_rubric("checklist")
    turn = mt.Task("t", answer={"reference": "R", "checklist": ["A?"]}, meta={"passages": ["P"]})
    assert (quality.reference_for(turn), quality.passages_for(turn)) == ("R", ("P",))
    assert checklist.items_for(turn) == ("A?",) and not checklist.reference_for(turn)
    assert quality.reference_for(mt.Task("t", answer=0)) == "0"
    titled = mt.Task("t", meta={"passages": [{"title": "T", "text": "P"}]})
    assert quality.passages_for(titled) == ("T: P",)
    for given in ({"answer": ["A?", "B?"]}, *({"meta": {"Checklist": cell}} for cell in CELLS)):
        assert checklist.items_for(mt.Task("t", **given)) == ("A?", "B?")


CELLS = ("A?\nB?\n", '["A?", "B?"]')
