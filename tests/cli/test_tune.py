import json
import shlex
from pathlib import Path

import pytest

import manyturn as mt
from manyturn.cli.tune import serve_command
from support.fakes import sum_tasks, write_tasks

APP = """
import re
from pathlib import Path

def add_up(texts):
    with Path("calls").open("a") as calls:
        calls.write(".")
    return f"The answer is {sum(int(n) for text in texts for n in re.findall('[0-9]+', text))}."

def forgets(messages):
    return add_up([messages[-1]["content"]])

def remembers(messages):
    said = [message["content"] for message in messages if message["role"] == "user"]
    return add_up(set("\\n".join(said).splitlines()))

def breaks_when_merged(messages):
    if len(messages) == 1 and "\\n" in messages[0]["content"]:
        raise ConnectionError("the line is down")
    return forgets(messages)

def quotes_itself(messages):
    if "I have" in messages[-1]["content"]:
        return forgets(messages)
    if len(messages) == 1:
        return "" if "\\n" in messages[0]["content"] else "Zorblax"
    capitalised = re.findall("[A-Z][a-z]+", messages[-1]["content"])
    return f"{messages[1]['content']} goes to {' and '.join(capitalised)}."
"""


@pytest.fixture
def tune(cli):
    Path("app.py").write_text(APP, "utf-8")
    write_tasks(Path("tasks.jsonl"), 40)
    return lambda app, *flags: cli(
        "tune", "tasks.jsonl", "--model", f"py:app.py:{app}", "--out", "run.db", *flags
    )


def ids_by_stage():
    stages = {}
    for episode in mt.open_run("run.db").episodes():
        unit = episode.task.cluster or episode.task.id
        stages.setdefault(episode.arm.settings["stage"], set()).add(unit)
    return stages


def test_it_ends_with_the_command_that_deploys_the_winner(tune):
    result = tune("forgets", "--context", "window", "--context", "merge")
    assert result.status == 0
    assert result.text.startswith("Use merge. On tasks that the race did not see")
    assert "gained 100.0 points" in result.text
    assert result.text.endswith("manyturn serve --model py:app.py:forgets --context merge")


def test_the_json_is_a_report_whose_first_contrast_confirms_the_best(tune):
    result = tune("forgets", "--json")
    report = json.loads(result.out)
    gain = report["contrasts"][0]
    assert [report["arms"][gain[side]]["context"] for side in "ab"] == ["none", report["best"]]
    assert (gain["tasks"], gain["delta"]) == (20, 1)
    raced = [arm["context"] for arm in report["arms"] if arm["settings"]["stage"] == "race"]
    assert {"none", "merge", "rewrite", "memory-tree"} <= set(raced)
    assert not any(context.startswith("ergo") for context in raced)
    assert report["left_out"] == {"ergo": "the model gives no log-probabilities"}
    assert result.status == 0


def test_a_model_that_loses_nothing_is_told_to_keep_none(tune):
    assert json.loads(tune("remembers", "--json").out)["best"] == "none"
    assert tune("remembers").text.startswith("No gain over none was confirmed")


def test_on_a_handful_of_tasks_it_says_that_it_cannot_tell(tune):
    assert tune("forgets", "--limit", 4).text.startswith("These are too few tasks")


def test_no_cluster_is_both_raced_and_used_to_confirm(tune):
    tasks = [task | {"cluster": f"c{index % 10}"} for index, task in enumerate(sum_tasks(40))]
    Path("tasks.jsonl").write_text("\n".join(map(json.dumps, tasks)), "utf-8")
    tune("forgets", "--context", "merge")
    stages = ids_by_stage()
    assert len(stages["race"]) == len(stages["confirm"]) == 5
    assert not stages["race"] & stages["confirm"]


@pytest.mark.parametrize("flags", [(), ("--budget-tokens", 20_000)])
def test_the_same_command_again_makes_no_call_and_says_the_same(tune, flags):
    first, calls = tune("forgets", *flags).out, Path("calls").stat().st_size
    assert tune("forgets", *flags).out == first
    assert Path("calls").stat().st_size == calls


def test_a_smaller_race_in_the_same_file_counts_only_its_own_tasks(tune):
    tune("forgets", "--context", "merge", "--repeats", 2)
    report = json.loads(tune("forgets", "--context", "merge", "--limit", 10, "--json").out)
    assert [arm["episodes"] for arm in report["arms"]] == [5, 5, 5, 5, 12, 12]


def test_a_budget_shrinks_the_race_so_that_it_still_ends_in_a_verdict(tune):
    write_tasks(Path("tasks.jsonl"), 400)
    result = tune("forgets", "--budget-tokens", 10_000, "--json")
    report = json.loads(result.out)
    assert result.status == 0
    assert report["best"] != "none"
    assert report["left_out"]["memory-tree"] == "the budget leaves no room"
    spent = [int(line.split()[2].replace(",", "")) for line in counts_of(result.err)]
    assert 7_500 < spent[-1] <= 10_000


def counts_of(progress):
    return [line for line in progress.splitlines() if " tokens, in " in line]


def test_a_budget_too_small_for_any_race_stops_it(tune):
    result = tune("forgets", "--budget-tokens", 10, "--json")
    assert (result.status, json.loads(result.out)["best"]) == (3, None)
    assert "The budget of 10 tokens is spent" in result.err


def test_failed_episodes_are_shown_and_never_win(tune):
    result = tune("breaks_when_merged", "--context", "merge", "--context", "recap")
    assert result.status == 3
    assert result.text.startswith("Use recap.")
    assert "the line is down" in result.text


def test_a_winner_that_ruins_follow_ups_comes_with_a_warning(tune):
    result = tune("quotes_itself", "--context", "merge", "--context", "window")
    assert result.text.startswith("Use merge, unless your users refer to earlier replies")
    assert "These changed no request on your tasks: window." in result.text
    assert "showed no such harm" not in result.text
    assert json.loads(tune("quotes_itself", "--context", "merge", "--json").out)["harmful"]


def test_of_two_that_gain_alike_the_harmless_one_wins(tune):
    report = json.loads(
        tune("quotes_itself", "--context", "merge", "--context", "focus", "--json").out
    )
    assert (report["best"], report["harmful"]) == ("focus", False)


def test_the_report_of_the_run_leads_with_the_confirmation(tune, cli):
    tune("forgets")
    assert "with focus (confirm)" in cli("report", "run.db").text.partition(" arm ")[0]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--limit", 3), "Give at least 4"),
        (("--context", "none"), "nothing to race"),
        (("--context", "merg"), "merge"),
        (("--repeats", 0), "repeats cannot be 0"),
    ],
)
def test_bad_input_is_refused_before_any_call(tune, flags, words):
    result = tune("forgets", *flags)
    assert (result.status, Path("calls").exists()) == (2, False)
    assert words in result.err


def test_the_command_survives_a_shell():
    spec = "rewrite:model=[openai:m@http://h/v1?a=1&b=$(x)]"
    words = shlex.split(serve_command("py:my app.py:f", spec))
    assert words[-3:] == ["py:my app.py:f", "--context", spec]
