import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

import manyturn as mt
from manyturn.core.errors import InputError
from manyturn.envs.catalogue import TOOLS
from manyturn.envs.search import folder
from manyturn.envs.search.documents import MAX_PASSAGE_CHARS, split_passages

TEXT = "# Café\n\nThe crème costs £4.\nIt is served cold.\n"
APP = """
import json

def chat(messages):
    if messages[-1]["role"] == "tool":
        return messages[-1]["content"]
    function = {"name": "search", "arguments": json.dumps({"query": messages[-1]["content"]})}
    return {"tool_calls": [{"id": "c", "type": "function", "function": function}]}
"""


@pytest.fixture
def docs(tmp_path):
    (path := tmp_path / "docs").mkdir()
    return path


def toolbox(path):
    return TOOLS.find(f"search:path={path}").build(task=mt.Task("t"), seed=0)


async def find(path, query):
    tools = toolbox(path)
    await tools.open()
    return await tools.call("search", {"query": query})


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "latin-1"])
async def test_a_file_reads_the_same_however_it_was_saved(docs, encoding, newline):
    (docs / "Menu.MD").write_bytes(TEXT.replace("\n", newline).encode(encoding))
    assert await find(docs, "creme") == f"[Menu.MD: Café]\n{TEXT.strip()}"


async def test_a_page_gives_its_visible_text(docs):
    (docs / "page.html").write_text(
        "<!doctype html><style>p {color: red}</style><script>let hidden = '<p>x'</script>"
        "<h1>\n  Prices</h1><!-- hidden --><![if !supportLists]><![odd]><p>Fish &amp;\n<b>ch</b>ips"
        "<table><tr><td>cod</td><td>&pound;9</td><tr><td>hake<td>&#163;8</table>",
        "utf-8",
    )
    assert await find(docs, "chips") == (
        "[page.html: Prices]\n# Prices\n\nFish & chips\n\ncod £9\nhake £8"
    )
    assert (await find(docs, "hidden color")).startswith("Nothing found")


@given(st.lists(st.sampled_from(["word ", "x" * 900, ". ", "\n", "\n\n", "# H", "```", " " * 900])))
def test_passages_are_short_and_lose_nothing(parts):
    texts = [passage.text for passage in split_passages("d", "".join(parts))]
    assert all(0 < len(text) <= MAX_PASSAGE_CHARS for text in texts)
    assert "".join("".join(texts).split()) == "".join("".join(parts).split())


def test_a_heading_titles_its_passages_and_a_comment_in_code_does_not():
    text = "# One\n\n```sh\nls\n\n# list\n```\n\n## Two\n\n" + "Long words. " * 100
    assert [passage.heading for passage in split_passages("d", text)] == ["One", "Two", "Two"]


async def test_what_is_no_document_of_the_folder_is_left_out_with_a_note(docs, tmp_path, caplog):
    (tmp_path / "outside.txt").write_text("secret", "utf-8")
    (docs / "link.txt").symlink_to(tmp_path / "outside.txt")
    (docs / "up").symlink_to(tmp_path)
    os.mkfifo(docs / "pipe.txt")
    (docs / "image.txt").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR secret")
    for name in ("tasks.jsonl", ".notes.txt", "empty.md"):
        (docs / name).write_text("secret" * (name != "empty.md"), "utf-8")
    (docs / "inner").mkdir()
    (docs / "inner" / "kept.txt").write_text("no secret", "utf-8")
    assert await find(docs, "secret") == "[inner/kept.txt]\nno secret"
    for names in ("link.txt, up", "empty.md, image.txt", "pipe.txt, tasks.jsonl"):
        assert names in caplog.text


async def test_the_folder_is_read_once_until_it_changes(docs, monkeypatch):
    reads, read = [], folder.read_document
    monkeypatch.setattr(folder, "read_document", lambda path: reads.append(path) or read(path))
    (docs / "a.txt").write_text("old word", "utf-8")
    before = toolbox(docs).revision
    assert [await find(docs, "word") for _ in range(3)] == ["[a.txt]\nold word"] * 3
    assert (toolbox(docs).revision, len(reads)) == (before, 1)
    (docs / "a.txt").write_text("newer word", "utf-8")
    assert toolbox(docs).revision != before
    assert await find(docs, "word") == "[a.txt]\nnewer word"
    (docs / "a.txt").write_text("old word", "utf-8")
    assert toolbox(docs).revision == before


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_ENTRIES"])
def test_too_large_a_folder_is_refused_before_it_is_read(docs, monkeypatch, limit):
    monkeypatch.setattr(folder, limit, 2)
    monkeypatch.delattr(folder, "read_document")
    for name in "abc":
        (docs / f"{name}.txt").write_text(name, "utf-8")
    with pytest.raises(InputError, match="too large"):
        _ = toolbox(docs).revision


def test_a_missing_or_empty_folder_is_refused(docs):
    with pytest.raises(InputError, match="not a folder"):
        toolbox(docs / "missing")
    with pytest.raises(InputError, match="no text to search"):
        _ = toolbox(docs).revision
    with pytest.raises(InputError, match="search:path=FOLDER"):
        TOOLS.find("search").build(task=mt.Task("t"), seed=0)


def test_an_edited_document_is_not_served_from_old_results(cli, docs, tmp_path):
    task = {"prompt": "Boiler room?", "answer": "cellar", "scorer": "search"}
    task["meta"] = {"documents": ["house.txt"]}
    (tmp_path / "tasks.jsonl").write_text(json.dumps(task), "utf-8")
    (tmp_path / "app.py").write_text(APP, "utf-8")
    command = "eval tasks.jsonl --model py:app.py:chat --tools search:path=docs --protocol full"
    for place, score in (("cellar", 1), ("attic", 0)):
        (docs / "house.txt").write_text(f"The boiler is in the {place}.", "utf-8")
        result = cli(*command.split(), "--out", "r.db", "--json")
        assert result.status == 0, result.err
        arm = json.loads(result.out)["arms"][-1]
        assert (arm["score"], arm["metrics"]["documents_found"]) == (score, 1)
