"""A bad file gets one error, with the file, the line, the cause and the remedy."""

import contextlib
import gzip
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from manyturn.core.errors import InputError
from manyturn.tasks import files
from manyturn.tasks.files import read_tasks
from manyturn.tasks.formats.text import MAX_FILE_BYTES
from manyturn.tasks.names import TASK

GOOD = '{"id": "a", "prompt": "Q?", "answer": "x"}\n'


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("refusals")


def refusal(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    with pytest.raises(InputError) as caught:
        read_tasks(path)
    return str(caught.value)


@pytest.mark.parametrize(
    ("suffix", "content", "line", "cause", "remedy"),
    [
        ("jsonl", GOOD + '\n{"prompt": "Q', 3, "Unterminated string", "Check the double quotes"),
        ("jsonl", GOOD + GOOD, 2, "also that of line 1", "Give each task its own"),
        ("jsonl", GOOD + '"Q?"', 2, "where a record should be", "Give named fields"),
        ("jsonl", GOOD + '{"prompt": "a", "prompt": "b"}', 2, "given twice", "Remove one"),
        ("jsonl", GOOD + '{"prompt": "\\ud800"}', 2, "half a character", "Complete or remove"),
        ("json", f"[\n{GOOD},", 1, "never closed", "cut short"),
        ("json", f'{{"tasks": [\n{GOOD},\n{{"answer": 1}}]}}', 4, "needs a prompt", "Name a field"),
        ("json", f'{{"system": "S", "tasks": [{GOOD}]}}', 1, "no prompt", "move 'system' into"),
        ("json", f"```json\n{GOOD}{GOOD}```", 3, "also that of line 2", "Give each"),
        ("csv", 'prompt,answer\n"A\nB",x\nC, or D,y\n', 4, "more cells", "double quotes"),
        ("csv", 'prompt,answer\n\n \n"A,x\nB,y\n', 4, "is not closed", "Close it"),
        ("csv", "prompt,answer\nA,x\nB\n", 3, "ends before the column 'answer'", "Keep a ','"),
        ("csv", "Title\nprompt,answer,answer\nA,x,y\n", 2, "2 columns are named", "its own name"),
        ("csv", "prompt,,answer\nA,B,x\n", 2, "has no name", "Name the column"),
        ("csv", "prompt,answer\nA,x\n,y\n", 3, "no prompt", "Fill one in"),
        ("csv", "Frage,Antwort\nA,x\n", 2, "only 'Frage', 'Antwort'", "'prompt'"),
        ("csv", "question,input\nA,B\n", 2, "both mean prompt", "rename or remove"),
        ("csv", "prompt;answer\nA;3,5\nB;1.200\n", 3, "whole number or a decimal", "Write 1200"),
        ("csv", "prompt;answer\nA;1,200\n", 2, "whole number or a decimal", "1,2000"),
        ("csv", "prompt,choice_1,choice_2,choice_3\nQ,x,,y\n", 2, "'choice_2' is blank", "Fill"),
        ("csv", "prompt\nA\nB\0\n", 3, "NUL", "Remove it"),
        ("csv", "prompt\nСколько будет?\n".encode("cp1251"), 2, "not in UTF-8", "Save it as"),
        ("yaml", "- prompt: A\n- prompt: Note: B\n", 2, "Not valid YAML", "in quotes"),
        ("yaml", "- prompt: A\n  prompt: B\n", 2, "given twice", "start a new item"),
        ("yaml", "- prompt: Zoë's order #12 is late\n", 1, "'#12 is late' for a", "in quotes"),
        ("yaml", "- prompt: Red?\n  answer: #ff0000\n", 2, "'#ff0000' for a comment", "in quotes"),
        ("yaml", "- prompt: *bold*\n", 1, "YAML", "in quotes"),
        ("yaml", "- prompt: A\n- prompt: *B\n", 2, "refers to nothing", "in quotes"),
        ("yaml", "- prompt: !!python/name:os.getcwd ''\n", 1, "is not supported", "Remove it"),
        ("yaml", "- prompt: A\n- prompt: \x1b[0m\n", 2, "control characters", "Remove"),
        ("yaml", "- prompt: !%ed%a0%80 a\n", None, "broken % escape", "in quotes"),
        ("csv", " \n", None, "is empty", "Add a record"),
        ("csv", "prompt,answer\n", None, "no tasks", "Add one"),
        ("json", "[]", None, "no tasks", "Add one"),
        ("xlsx", b"PK\x03\x04\0\0", None, "a spreadsheet", "Save the sheet as CSV"),
        ("gz", gzip.compress(b"{}", mtime=0), None, "compressed", "gunzip"),
    ],
)
def test_an_error_names_file_line_cause_and_remedy(folder, suffix, content, line, cause, remedy):
    path = folder / f"tasks.{suffix}"
    message = refusal(path, content)
    assert message.startswith(f"{path}, line {line}: " if line else f"{path}: ")
    assert cause in message and remedy in message
    assert "\n" not in message


@pytest.mark.parametrize(("name", "cause"), [("absent.csv", "no such file"), (".", "a folder")])
def test_a_path_must_be_a_file(folder, name, cause):
    with pytest.raises(InputError, match=cause):
        read_tasks(folder / name)


def test_a_message_shows_little_of_a_value_and_no_control_characters(folder):
    message = refusal(folder / "t.json", json.dumps({"shards": "\x1b[2J" + "x" * 10_000}))
    assert message.isprintable() and len(message) < len(str(folder)) + 200


ALIASES = "a0: &a0 [x]\n" + "".join(
    f"a{level}: &a{level} [{', '.join([f'*a{level - 1}'] * 10)}]\n" for level in range(1, 30)
)
PAST_A_LIMIT = {
    "deep.json": ('{"prompt": "Q", "meta": ' + "[" * 101 + "]" * 101 + "}", "nested 100 deep"),
    "deeper.json": ("[" * 1_000_000, "nested 100 deep"),
    "deep.yaml": ("- " * 1_000_000, "nested 100 deep"),
    "deep.csv": ("prompt,shards\nQ," + "[" * 1_000_000, "nested 100 deep"),
    "aliases.yaml": (ALIASES, "Aliases may expand to 5,000,000"),
    "wide.csv": ("prompt," + ",".join(f"c{n}" for n in range(20_000)), "20,000 columns"),
    "shards.json": (json.dumps({"shards": ["a"] * 10_001}), "10,000 shards"),
    "sentences.json": (json.dumps({"prompt": "Go on. " * 200_000}), "10,000 shards"),
}


@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_limits_are_stated(folder, name):
    content, limit = PAST_A_LIMIT[name]
    assert limit in refusal(folder / name, content)


def test_a_file_that_is_too_large_is_refused(tmp_path):
    with (tmp_path / "t.csv").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="512 MiB"):
        read_tasks(tmp_path / "t.csv")


def test_too_many_tasks_are_refused_before_any_is_built_or_the_rest_parsed(folder, monkeypatch):
    monkeypatch.setattr(files, "MAX_TASKS", 2)
    message = refusal(folder / "t.jsonl", '{"answer": 1}\n' * 3 + "{broken")
    assert "line 3: The limit is" in message


SUFFIXES = st.sampled_from(["jsonl", "json", "csv", "tsv", "yaml", "txt"])
FIELDS = [*TASK.fields, "shard_1", "answer_1", "option_a", "turn_1", "user", "text", "replaces"]
SYNTAX = [*"{}[]\"',;:|\t\n\r\\#&*!? 1é\0\ufeff", "- ", ": ", "\n  ", "<<", "&a ", "*a", "---\n"]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from([*SYNTAX, "['a']"]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(FIELDS), inner, max_size=3)
    ),
    max_leaves=6,
)


@pytest.mark.parametrize(
    "contents",
    [
        st.binary(),
        st.lists(st.sampled_from(FIELDS + SYNTAX * 2), max_size=40).map("".join).map(str.encode),
        st.dictionaries(st.sampled_from(FIELDS), VALUES, max_size=4)
        .map(lambda record: json.dumps({"prompt": "A. B."} | record))
        .map(str.encode),
    ],
    ids=["bytes", "syntax", "records"],
)
@settings(max_examples=300)
@given(data=st.data(), suffix=SUFFIXES)
def test_any_content_gives_tasks_or_an_input_error(folder, contents, data, suffix):
    path = folder / f"any.{suffix}"
    path.write_bytes(data.draw(contents))
    with contextlib.suppress(InputError):
        tasks = read_tasks(path)
        assert tasks and all(task.id and (task.shards or task.turns) for task in tasks)
