import pytest

import manyturn as mt
from manyturn.core.tasks import Task
from manyturn.scorers import SCORERS
from support.sandboxing import bubblewrap  # noqa: F401

pytestmark = pytest.mark.usefixtures("bubblewrap")

SCHEMA = "CREATE TABLE pets (name TEXT, age INT); INSERT INTO pets VALUES ('Rex', 3);"
ROWS = {"pets": [["Tom", 3], {"name": "Ada", "age": 1}, ["Bo; order", 9]]}
BY_AGE = "SELECT name FROM pets ORDER BY age"


async def trial(reply, reference, rows=ROWS):
    scorer = SCORERS.find("sql:timeout_s=0.3").build()
    task = Task("t", answer=reference, meta={"schema": SCHEMA, "rows": rows})
    scorer.check(task)
    return await scorer.run(task, reply)


@pytest.mark.parametrize(
    ("reply", "reference", "right"),
    [
        (f"```sql\n{BY_AGE} DESC;\n```", "SELECT name FROM pets", True),
        (f"{BY_AGE} DESC", BY_AGE, False),
        (f"{BY_AGE}, name", BY_AGE, True),
        (f"Use `{BY_AGE}, name DESC` to select them.", f"{BY_AGE} LIMIT 9; -- all", True),
        ("select name from pets", f"SELECT * FROM ({BY_AGE}) WHERE name <> 'order by'", True),
        ("SELECT DISTINCT age FROM pets", "SELECT age FROM pets", False),
        ("SELECT 0.1 + 0.2, 4.0 AS x", "SELECT 0.3, COUNT(*) FROM pets", True),
        ("SELECT '4'", "SELECT COUNT(*) FROM pets", False),
        ("SELECT 1, 2 WHERE 0", "SELECT 1 WHERE 0", False),
        ("SELECT value FROM json_each('[4]')", "SELECT COUNT(*) FROM pets", True),
        ("```sql\nSELECT 3; SELECT 4;\n```", "SELECT 4", False),
        ("```sql\nCREATE TABLE t (a);\n-- It's this:\nSELECT 4\n```", "SELECT 4", True),
    ],
)
async def test_rows_are_compared_in_order_only_where_the_reference_sorts(reply, reference, right):
    assert (await trial(reply, reference)).score.passed is right


@pytest.mark.parametrize(
    "reply",
    [
        f"Sure:\n{BY_AGE}\nThis sorts them.",
        f"~~~sql\n{BY_AGE}\n~~~",
        f"```sql {BY_AGE}```",
        f"<sql>{BY_AGE}</sql>",
        f"{BY_AGE};\n\nThe SELECT clause takes the name from pets.",
        f"Select the names like so:\n{BY_AGE};",
        "SELECT name\n\nFROM pets\nOrder by age",
        "```mysql\nSELECT `name` FROM pets ORDER BY age\n```",
    ],
)
async def test_the_query_is_found_among_prose(reply):
    assert (await trial(reply, BY_AGE)).score.passed


ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT {} FROM n"


@pytest.mark.parametrize(
    ("reply", "feedback"),
    [
        ("SELECT weight FROM pets", "fails: no such column: weight"),
        ("WITH t AS (SELECT 1) DELETE FROM pets RETURNING name", "fails: not authorized"),
        (ENDLESS.format("COUNT(*)"), "fails: It ran out of time."),
        (ENDLESS.format("i"), "more than 100,000 rows"),
        ("SELECT MAX(age) FROM pets", "gives 1 row:\n(9,)"),
    ],
)
async def test_a_bad_query_is_a_zero_with_feedback(reply, feedback):
    found = await trial(reply, "SELECT name FROM pets")
    assert found.score.value == 0 and feedback in found.feedback


async def test_a_query_must_be_right_on_every_set_of_rows_and_sees_only_the_first():
    rows = [ROWS, {"pets": [["Hidden", 20]]}]
    assert not (await trial("SELECT 9", "SELECT MAX(age) FROM pets", rows)).score.passed
    prying = "SELECT json_extract('{}', name) FROM pets WHERE age = 20"
    assert "Hidden" not in (await trial(prying, "SELECT 1", rows)).feedback


async def test_a_reply_without_a_query_is_no_attempt():
    found = await trial("With pleasure. Which pets should I select?", BY_AGE)
    assert found.score == mt.Score(0.0)


async def test_rows_that_do_not_fit_are_an_error_and_not_a_zero():
    with pytest.raises(mt.InputError, match="2 columns but 1 values"):
        await trial(BY_AGE, BY_AGE, {"pets": [["Tom"]]})


@pytest.mark.parametrize(
    ("answer", "meta", "refusal"),
    [
        (BY_AGE, {}, "Give `schema`"),
        (BY_AGE, {"schema": SCHEMA, "rows": [1]}, "rows"),
        (BY_AGE, {"schema": "CREATE TABLE pets (name"}, "refuses the schema"),
        ("SELECT weight FROM pets", {"schema": SCHEMA}, "no such column: weight"),
        ("DELETE FROM pets", {"schema": SCHEMA}, "not one SELECT"),
    ],
)
def test_a_task_that_cannot_be_graded_is_refused(answer, meta, refusal):
    with pytest.raises(mt.InputError, match=refusal):
        SCORERS.find("sql").build().check(Task("t", answer=answer, meta=meta))
