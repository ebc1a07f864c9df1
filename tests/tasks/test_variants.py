"""Files as people and programs save them read like clean ones."""

import csv
import io
import json
import os
import subprocess
import sys

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from manyturn.core.tasks import Task
from manyturn.tasks.files import read_tasks

RECORDS = [
    {"id": "a", "prompt": "Zoë has 3 figs, and buys 4. How many?", "answer": "7"},
    {"id": "b", "prompt": 'Say "café";\nthen stop', "answer": "café"},
]
TASKS = [
    Task("a", RECORDS[0]["prompt"], ("Zoë has 3 figs, and buys 4.", "How many?"), "7"),
    Task("b", RECORDS[1]["prompt"], (RECORDS[1]["prompt"],), "café"),
]


def table(records, **dialect):
    out = io.StringIO()
    writer = csv.DictWriter(out, list(records[0]), lineterminator="\n", **dialect)
    writer.writeheader()
    writer.writerows(
        {key: json.dumps(cell) if isinstance(cell, list) else cell for key, cell in record.items()}
        for record in records
    )
    return out.getvalue()


TABLES = {
    "comma.csv": table,
    "quoted.csv": lambda records: table(records, quoting=csv.QUOTE_ALL),
    "semicolon.csv": lambda records: table(records, delimiter=";"),
    "tab.tsv": lambda records: table(records, delimiter="\t"),
}
FORMATS = TABLES | {
    "lines.jsonl": lambda records: "".join(
        json.dumps(r, ensure_ascii=False) + "\n" for r in records
    ),
    "list.json": lambda records: json.dumps(records, indent=2) + "\n",
    "wrapped.json": lambda records: json.dumps({"version": 1, "tasks": records}) + "\n",
    "list.yaml": lambda records: yaml.safe_dump(records, sort_keys=False),
    "wrapped.yml": lambda records: yaml.safe_dump({"tasks": records}),
    "documents.yaml": lambda records: yaml.safe_dump_all(records, explicit_start=True),
}
SAVED = {
    "clean": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "utf-16 unmarked": lambda text: text.encode("utf-16-le"),
    "utf-32": lambda text: text.encode("utf-32"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "csv writer on windows": lambda text: text.replace("\n", "\r\r\n").encode(),
    "no last newline": lambda text: text.rstrip("\n").encode(),
    "blank lines": lambda text: f"\n\n{text}\n  \n".encode(),
    "code fence": lambda text: f"```text\n{text}```\n".encode(),
}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("variants")

    def call(name, content):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_tasks(folder / name)

    return call


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("name", FORMATS)
def test_every_format_reads_alike_however_it_is_saved(read, name, saved):
    assert read(name, SAVED[saved](FORMATS[name](RECORDS))) == TASKS


@pytest.mark.parametrize(
    "headers",
    [
        ("ID", "PROMPT", "Answer"),
        ("Task ID", " Question ", "Expected Answer"),
        ("uid", "input", "target"),
        ("taskId", "query", "expected"),
        ("id", "instruction", "output"),
    ],
)
@pytest.mark.parametrize("name", FORMATS)
def test_names_match_in_any_case_and_by_their_other_names(read, name, headers):
    renamed = [dict(zip(headers, record.values(), strict=True)) for record in RECORDS]
    assert read(name, FORMATS[name](renamed)) == TASKS


@pytest.mark.parametrize("other", ["tasks.txt", "tasks", "TASKS.CSV", "tasks.json", "tasks.yaml"])
@pytest.mark.parametrize("name", FORMATS)
def test_the_content_outranks_the_extension(read, name, other):
    assert read(other, FORMATS[name](RECORDS)) == TASKS


@pytest.mark.parametrize(
    "above", ["My tasks\n", "Questions\n\n", "Prompt\n", "Made on 3 May, by Ann; v2\n", "# note\n"]
)
@pytest.mark.parametrize("name", TABLES)
def test_title_rows_are_skipped(read, name, above):
    assert read(name, above + TABLES[name](RECORDS)) == TASKS


@pytest.mark.parametrize(
    "text",
    [
        "prompt,answer\n\nA?,x\n,\n , \nB?,y\n",
        "My tasks,,\n,,\nprompt,answer,\nA?,x,\nB?,y,\n",
        'prompt, answer\n"A?" , "x"\nB?, y\n',
        "sep=;\nprompt;answer\nA?;x\nB?;y\n",
        ",prompt,answer\n0,A?,x\n1,B?,y\n",
        "prompt,answer\nA?,x\n\ufeffprompt,answer\nB?,y\n",
        "answer,prompt\nx,A?\ny,B?\n",
        "prompt,answer,cluster\nA?,x\nB?,y,\n",
        "| prompt | answer |\n|---|:-:|\n| A? | x |\n| B? | y |\n",
        '{"prompt": "A?", "answer": "x"},\n\n{"prompt": "B?", "answer": "y", "system": NaN},\n',
        "# tasks\n- prompt: A?  # first\n  answer: x\n-\n- {prompt: 'B?', answer: y}\n",
    ],
)
def test_untidy_layouts(read, text):
    assert read("tasks.csv", text) == read("clean.csv", "prompt,answer\nA?,x\nB?,y\n")


@pytest.mark.parametrize(
    ("cell", "answer"),
    [("3,5", "3.5"), ("1.234,5", "1234.5"), ("-0,125", "-0.125"), ("3.5", "3.5"), ("a,b", "a,b")],
)
def test_a_semicolon_file_may_have_decimal_commas(read, cell, answer):
    assert read("t.csv", f"prompt;answer\nQ?;{cell}\n")[0].answer == answer


def test_a_comma_is_decimal_only_where_a_number_is_expected(read):
    tasks = read("t.csv", "prompt;answer;scorer\nA?;3,5;set\nB?;3,5;Number:tolerance=1\n")
    assert [task.answer for task in tasks] == ["3,5", "3.5"]


@pytest.mark.parametrize("name", FORMATS)
def test_a_list_of_answers_is_a_list_in_every_format(read, name):
    (task,) = read(name, FORMATS[name]([{"prompt": "City?", "answer": ["NYC", "New York"]}]))
    assert task.answer == ["NYC", "New York"]


@pytest.mark.parametrize(
    ("cell", "scorer", "answer"),
    [
        ("['a', 'b']", "set", ["a", "b"]),
        ("['a', 'b']", "exact", "['a', 'b']"),
        ("['a']", "regex", "['a']"),
        ("['tis so", "", "['tis so"),
        ("[1, 2]", "", "[1, 2]"),
    ],
)
def test_the_scorer_decides_whether_brackets_are_a_list(read, cell, scorer, answer):
    (task,) = read("t.csv", table([{"prompt": "Q?", "answer": cell, "scorer": scorer}]))
    assert task.answer == answer


@pytest.mark.parametrize("written", ["no", "007", "12:30", "1.50", "2024-03-14", "1e3", "True"])
def test_yaml_answers_stay_as_written(read, written):
    assert read("t.yaml", f"- prompt: Q?\n  answer: {written}\n")[0].answer == written


def test_yaml_anchors_share_fields(read):
    text = "- &base {prompt: A, answer: x, system: Be brief.}\n- <<: *base\n  prompt: B\n"
    _, second = read("t.yaml", text)
    assert (second.prompt, second.answer, second.system) == ("B", "x", "Be brief.")


def test_unicode_line_separators_survive_a_locale_that_is_not_utf8(tmp_path):
    prompt = "你好\u2028one\x85two\u2029three"
    record = {"prompt": prompt, "answer": "x"}
    for name in ("comma.csv", "tab.tsv", "lines.jsonl"):
        (tmp_path / name).write_bytes(FORMATS[name]([record]).encode())
    (tmp_path / "plain.yaml").write_bytes(f"- prompt: {prompt}\n  answer: x\n".encode())
    program = (
        "import json, pathlib; from manyturn.tasks.files import read_tasks\n"
        "print(json.dumps([t.prompt for p in pathlib.Path().iterdir() for t in read_tasks(p)]))"
    )
    env = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env=env)
    assert json.loads(printed) == [prompt] * 4


TEXT = (
    st.text(st.sampled_from("ab1 ,;\t\n|\"'#:-{}\\=é你😀\u2028\x85"), min_size=1, max_size=12)
    .map(str.strip)
    .filter(bool)
)
RECORD = st.fixed_dictionaries(
    {
        "prompt": TEXT,
        "shards": st.lists(TEXT, min_size=1, max_size=3),
        "answer": TEXT,
        "scorer": st.just("exact"),
        "system": TEXT,
    }
)


@pytest.mark.parametrize("name", FORMATS)
@given(records=st.lists(RECORD, min_size=1, max_size=4))
def test_any_tasks_survive_a_round_trip(read, name, records):
    records = [{"id": f"t{number}", **record} for number, record in enumerate(records)]
    expected = [Task(**record | {"shards": tuple(record["shards"])}) for record in records]
    assert read(name, FORMATS[name](records)) == expected
