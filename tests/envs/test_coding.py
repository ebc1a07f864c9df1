"""The solvers read only the user's messages, and share no code with the generators."""

import asyncio
import contextlib
import itertools
import json
import re
import sqlite3

import pytest

import manyturn as mt
from manyturn.core.tasks import Task
from manyturn.envs.coding import TASKS
from manyturn.envs.coding.clauses import CLAUSES
from manyturn.envs.coding.stages import STAGES
from support.fakes import FakeModel, play, said
from support.sandboxing import bubblewrap  # noqa: F401

pytestmark = pytest.mark.usefixtures("bubblewrap")

SETS = list(itertools.product(["easy", "medium", "hard"], ["train", "test"]))
N = r"(-?\d+)"
PYTHON = {
    f"keep the numbers greater than {N}": r"list(filter(lambda x: \1 < x, xs))",
    f"multiply each number by {N}": r"[\1 * x for x in xs]",
    f"drop the first {N} numbers": r"[x for i, x in enumerate(xs) if i >= \1]",
    "sort the numbers from smallest to largest": "sorted(xs)",
    f"remove the multiples of {N}": r"[x for x in xs if x % \1]",
    rf"lower each number above {N} to \d+": r"[\1 if x > \1 else x for x in xs]",
    "replace each number by the total up to and including it": "list(accumulate(xs))",
    "return their sum": "sum(xs)",
    f"return the last {N} of them": r"xs[::-1][:\1][::-1]",
    "return the largest, or 0 if there is none": "max(xs or [0])",
    "return those at odd indexes": "[x for i, x in enumerate(xs) if i % 2]",
    f"keep the numbers that are at most {N}": r"[x for x in xs if not x > \1]",
    f"subtract {N} from each number": r"[-\1 + x for x in xs]",
    "remove repeats, keeping the first of each": "sorted(set(xs), key=xs.index)",
    "reverse the list": "list(reversed(xs))",
    "make each negative number positive": "[max(x, -x) for x in xs]",
    f"move the first {N} numbers to the end": r"[*xs[\1:], *xs[:\1]]",
    "replace the list by each number minus the one before it": "[b - a for a, b in pairwise(xs)]",
    "return the sum of their squares": "sum(x * x for x in xs)",
    f"return the first {N} of them": r"list(islice(xs, \1))",
    "return the largest minus the smallest.*": "max(xs or [0]) - min(xs or [0])",
    "return each one times its index": "[xs[i] * i for i in range(len(xs))]",
    f"keep the words of at least {N} letters": r"[w for w in xs if w[\1 - 1:]]",
    "put each word in lower case": "list(map(str.lower, xs))",
    f"cut each word to its first {N} letters": r"[w[0:\1] for w in xs]",
    "sort the words from shortest to longest": "sorted(xs, key=len)",
    "remove the words that start with ('.')": r"[w for w in xs if w[:1] != \1]",
    "add ('.') to the end of each word": r"[''.join([w, \1]) for w in xs]",
    "return them joined by ('.')": r"\1.join(xs)",
    "return the length of each": "list(map(len, xs))",
    "return the longest .*": "sorted(xs or [''], key=lambda w: -len(w))[0]",
    "keep the words that contain ('.')": r"[w for w in xs if w.count(\1)]",
    "spell each word backwards": "[''.join(reversed(w)) for w in xs]",
    "delete every ('.') from each word": r"[''.join(w.split(\1)) for w in xs]",
    "drop the last word": "xs[:len(xs) - 1]",
    "sort the words alphabetically, ignoring case": "sorted(xs, key=str.casefold)",
    rf"pad each word on the left with '\*' to {N} characters": r"[f'{w:*>\1}' for w in xs]",
    "return their first characters as one string": "''.join(w[0] for w in xs if w)",
    "return the total number of characters": "len(''.join(xs))",
    "return a dict from each word to how often it occurs": "dict(Counter(xs))",
}
CONDITIONS = {
    r"(\w+) is ('\w+')": r"t.\1 IN (\2)",
    r"(\w+) is not ('\w+')": r"t.\1 NOT IN (\2)",
    rf"(\w+) is more than {N}": r"\2 < t.\1",
    rf"(\w+) is at most {N}": r"NOT t.\1 > \2",
    r"(\w+) is known": r"t.\1 NOTNULL",
    r"name contains the letter ('.')": r"INSTR(LOWER(t.name), \1)",
    r"\w+ is in (\w+)": r"o.city = '\1'",
    r"(\w+) is above the average of all (\w+)": r"t.\1 > (SELECT TOTAL(\1) / COUNT(*) FROM \2)",
    rf"(\w+) is from {N} to {N} inclusive": r"t.\1 >= \2 AND t.\1 <= \3",
    rf"(\w+) is missing or below {N}": r"IFNULL(t.\1, 0) < \2",
    r"(\w+) is even": r"NOT t.\1 & 1",
    rf"name has at least {N} letters": r"SUBSTR(t.name, \1) <> ''",
    rf"\w+ was founded before {N}": r"o.founded < \1",
    rf"(\w+) has at least {N} (\w+) in all": r"(SELECT SUM(\1_id = o.id) FROM \3) >= \2",
}
QUESTIONS = {
    r"List the name of each of the \w+": "t.name @",
    r"Count the \w+": "COUNT(t.id) @",
    r"Give the total (\w+) of the \w+": r"TOTAL(\1) @",
    r"Give each (\w+) and its number of \w+": r"\1, SUM(1) @ GROUP BY 1",
    r"List the name and (\w+) of the \w+, from the highest .*": r"t.name, \1 @ ORDER BY -\1, 1",
    r"Give each (\w+) and the highest (\w+) of its \w+": r"\1, MAX(\2) @ GROUP BY 1",
    r"List the id and (\w+) of the \w+": r"t.id, \1 @",
    r"Give the average (\w+) of the \w+": r"TOTAL(\1) / COUNT(*) @",
    r"List the different values of (\w+) among the \w+": r"\1 @ GROUP BY 1",
    r"Give each (\w+) and the total (\w+) of its \w+": r"\1, TOTAL(\2) @ GROUP BY 1",
    rf"List the name of the first {N} \w+ in alphabetical order": r"t.name @ ORDER BY 1 LIMIT \1",
    r"List each \w+ that has two or more \w+": "o.id @ GROUP BY 1 HAVING SUM(1) > 1",
}


def translate(sentence, table):
    (found,) = (
        m.expand(code) for rule, code in table.items() if (m := re.fullmatch(rule, sentence))
    )
    return found


def repaired(text):
    needs = re.findall(r"^(?:First|Then|Last), (.*)\.$", text, re.MULTILINE)
    head = "from collections import *\nfrom itertools import *\n" + re.search("def .*", text)[0]
    return "\n    ".join(
        [head, *(f"xs = {translate(need, PYTHON)}" for need in needs), "return xs"]
    )


def query(text):
    owners, things = re.findall(r"CREATE TABLE (\w+)", text)
    needs = re.findall(r"^Use only \w+ whose (.*)\.$", text, re.MULTILINE)
    where = " AND ".join(translate(need, CONDITIONS) for need in needs) or "1"
    source = f"FROM {things} t JOIN {owners} o ON o.id = {owners[:-1]}_id WHERE {where}"
    asked = translate(re.search(r"```\n(.*?)\.", text)[1], QUESTIONS)
    return f"SELECT {asked.replace('@', source)}"


def solver(name):
    write = {"code-repair": repaired, "sql": query}[name]
    return FakeModel(
        lambda messages: "```\n{}\n```".format(
            write("\n".join(each.text for each in messages if each.role == "user"))
        )
    )


@pytest.mark.parametrize(("level", "split"), SETS)
def test_many_instances_are_solvable_from_their_text(level, split):
    """Out of the sandbox, which is quicker, since all of this code is the test's own."""
    for task in TASKS["code-repair"](n=25, level=level, split=split):
        exec(f"{repaired(task.prompt)}\n{task.answer}\n{task.meta['examples']}", {})
        with pytest.raises((AssertionError, ValueError)):
            exec(f"{task.meta['starter']}\n{task.answer}", {})
        assert task.meta["examples"] not in task.answer
    for task in TASKS["sql"](n=25, level=level, split=split):
        for tables in task.meta["rows"]:
            with contextlib.closing(sqlite3.connect(":memory:")) as database:
                database.executescript(task.meta["schema"])
                for table, rows in tables.items():
                    marks = ", ".join("?" * len(rows[0]))
                    database.executemany(f"INSERT INTO {table} VALUES ({marks})", rows)
                found = sorted(database.execute(query(task.prompt)))
                assert found == sorted(database.execute(task.answer)) != []


@pytest.mark.parametrize("name", TASKS)
async def test_the_solver_wins_under_every_protocol(name):
    protocols = itertools.cycle(["attempts", "full", "sharded"])
    tasks = [TASKS[name](n=1, level=level, split=split)[0] for level, split in SETS]
    games = [*zip(protocols, tasks, strict=False), ("attempts:sharded=true", tasks[3])]
    for episode in await asyncio.gather(*(play(*game, solver(name)) for game in games)):
        assert episode.score.passed and sum(episode.rewards) == pytest.approx(1)


@pytest.mark.parametrize("name", TASKS)
async def test_doing_nothing_earns_nothing(name):
    for task in TASKS[name](n=2, level="easy"):
        unchanged = task.meta.get("starter", "SELECT 1")
        for reply in ("I cannot.", unchanged):
            episode = await play("attempts:attempts=2", task, FakeModel(reply))
            assert (episode.score.value, episode.rewards) == (0, [0, 0])
            assert not any(line in "".join(said(episode)) for line in task.answer.split("\n"))


def test_the_splits_share_no_template_and_a_seed_fixes_the_tasks():
    lines = [
        {stage.right for pool in STAGES[split].values() for stage in pool.middle + pool.last}
        | {part for group in CLAUSES[split] for part in group}
        for split in ("train", "test")
    ]
    assert lines[0] and lines[0].isdisjoint(lines[1])
    for make in TASKS.values():
        assert make(n=3, seed=1) == make(n=3, seed=1) != make(n=3, seed=2)


OWN = Task(
    "sign",
    prompt="Write sign(x).",
    shards=("Write sign(x).", "It is 1 above zero.", "Else -1, but 0 for zero."),
    answer=[f"assert sign({x}) == {y}" for x, y in [(731, 1), (-731, -1), (0, 0), (2, 1)]],
    scorer="code",
    meta={"examples": "assert sign(-5) == -1"},
)
POSITIVE, WHOLE = "def sign(x): return 1", "def sign(x): return (x > 0) - (x < 0)"


async def test_rewards_follow_progress_and_feedback_shows_only_the_examples():
    model = FakeModel(POSITIVE, "Sorry.", "def sign(x): raise ValueError(x)", WHOLE)
    episode = await play("attempts:attempts=5", OWN, model)
    assert episode.rewards == [0.25, 0, -0.25, 1]
    assert episode.score.metrics["attempts_to_pass"] == 4
    _, first, second, third = said(episode)
    assert "2 of 4 tests.\nThis fails:\nassert sign(-5) == -1\n(your code returned 1)" in first
    assert "I found no code" in second
    assert "ValueError: -5" in third and "731" not in third


async def test_in_steps_every_requirement_is_given_before_the_episode_ends():
    episode = await play("attempts:sharded=true", OWN, FakeModel(POSITIVE, WHOLE, "Still right."))
    assert [text.rpartition("\n")[2] for text in said(episode)] == list(OWN.shards)
    assert "sign(-5)" not in "".join(said(episode))
    assert episode.rewards == [0.25, 0.75, 0] and episode.score.passed


async def test_a_task_with_nothing_to_run_is_left_out():
    with pytest.raises(mt.InputError, match="neither code nor sql"):
        await play("attempts", Task("t", "Add.", ("Add.",), "2"), FakeModel("2"))


def test_an_environment_plays_from_the_command_line(cli, tmp_path):
    (tmp_path / "app.py").write_text("def chat(messages):\n    return 'SELECT 1'\n", "utf-8")
    result = cli(
        "eval", "sql:n=2,level=easy", "--model", "py:app.py:chat", "--out", "r.db", "--json"
    )
    (arm,) = json.loads(result.out)["arms"]
    assert (arm["protocol"], arm["episodes"], arm["score"]) == ("attempts", 2, 0)
