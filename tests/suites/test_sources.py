import gzip
import json
import threading
import urllib.parse
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import manyturn as mt
from manyturn.suites import SUITES, reading, sources
from manyturn.suites.sources import Source, find_file, locate
from support.suites import tasks_of, write_rows

SOURCE = Source("makers/set", "abc123", "data/a b.jsonl", "data/more/c.jsonl")
ROW = {"question": "What are 2 and 2?", "answer": "2 + 2\n#### 4"}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = urllib.parse.unquote(self.path)
        self.server.asked.append(path)
        status, body, length = self.server.answer(path)
        self.send_response(status)
        if length is not None:
            self.send_header("Content-Length", str(length))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def origin(monkeypatch, tmp_path):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.answer = [], lambda path: (200, b"{}", 2)
        thread = threading.Thread(target=server.serve_forever, args=(0.005,))
        thread.start()
        monkeypatch.setattr(sources, "ORIGIN", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "*")
        yield server
        server.shutdown()
        thread.join()


def cached(tmp_path):
    return sorted(each.name for each in (tmp_path / "cache").rglob("*") if each.is_file())


def test_files_are_fetched_once_at_the_pinned_revision(origin, tmp_path, capsys):
    folder = locate(SOURCE, None)
    assert folder == tmp_path / "cache/manyturn/suites/makers/set/abc123/data"
    (folder / "more/c.jsonl").unlink()
    assert locate(SOURCE, None) == locate(SOURCE, None) == folder
    names = [path.removeprefix("/makers/set/abc123/") for path in origin.asked]
    assert names == [*SOURCE.files, SOURCE.files[1]]
    assert cached(tmp_path) == ["a b.jsonl", "c.jsonl"]
    out, err = capsys.readouterr()
    assert not out and "Downloading data/a b.jsonl from makers/set" in err


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((404, b"", 0), "404.*path="),
        ((200, b"{", 50), "broke off after 1 bytes"),
        ((200, b"", None), "broke off after 0 bytes"),
        ((200, b"{", 2**40), "larger than"),
        ((200, b" " * 200, None), "larger than"),
    ],
)
def test_a_failed_download_leaves_nothing_behind(origin, tmp_path, monkeypatch, answer, cause):
    monkeypatch.setattr(sources, "MAX_FILE_BYTES", 100)
    origin.answer = lambda path: answer
    with pytest.raises(mt.InputError, match=cause):
        locate(SOURCE, None)
    assert cached(tmp_path) == []


def test_an_interrupted_download_leaves_nothing_behind(origin, tmp_path, monkeypatch):
    def interrupted(url, file):
        file.write(b"{")
        raise KeyboardInterrupt

    monkeypatch.setattr(sources, "_fetch", interrupted)
    with pytest.raises(KeyboardInterrupt):
        locate(SOURCE, None)
    assert cached(tmp_path) == []


def test_offline_the_cache_serves_and_anything_else_names_the_remedy(origin, cli):
    origin.answer = lambda path: (200, json.dumps(ROW).encode(), None)
    assert tasks_of("gsm8k")[0].answer == "4"
    origin.shutdown()
    origin.server_close()
    assert tasks_of("gsm8k")[0].answer == "4"
    result = cli("eval", "gsm8k:split=train", "--model", "py:none.py:f", "--out", "run.db")
    assert result.status == 2
    assert "could not be downloaded" in result.err and "path=FILE_OR_FOLDER" in result.err


def test_a_cache_that_cannot_be_written_is_named(origin, tmp_path):
    (tmp_path / "cache").write_text("a file", "utf-8")
    with pytest.raises(mt.InputError, match="XDG_CACHE_HOME"):
        locate(SOURCE, None)


@pytest.mark.parametrize(
    ("suite", "folder", "count"),
    [
        ("lost-in-conversation", "lost_in_conversation", 68),
        ("humaneval", "humaneval", 109),
        ("mt-bench", "mt_bench", 64),
        ("mt-eval", "mt_eval", 32),
        ("structflowbench", "structflowbench", 217),
        ("mtrag", "mtrag", 50),
        ("mathchat", "mathchat", 200),
    ],
)
def test_each_suite_reads_what_it_downloads(origin, shared_data, caplog, suite, folder, count):
    files = {each.name: each for each in (shared_data / folder).rglob("*")}
    here_called = {
        "sharded_instructions_600.json": "sharded_instructions.json",
        "HumanEval.jsonl.gz": "HumanEval.jsonl",
        "final_data.json": "StructFlowBench.json",
        "reference.jsonl": "mtragun_reference.jsonl",
        "mt-bench_evaluation.txt": "LICENSE",
    }

    def answer(path):
        name = path.rpartition("/")[2]
        body = files[here_called.get(name, name)].read_bytes()
        return 200, gzip.compress(body, 1) if name.endswith(".gz") else body, None

    origin.answer = answer
    assert len(SUITES[suite]()) == count
    assert "is not beside" not in caplog.text
    # A short hash stops working once another commit of any fork begins alike.
    assert all(len(path.split("/")[3]) == 40 for path in origin.asked)


def test_a_given_path_is_never_replaced_by_a_download(origin, tmp_path):
    for path in (str(tmp_path / "missing"), "", "x" * 5000):
        with pytest.raises(mt.InputError, match="no file or folder"):
            locate(SOURCE, path)
    with pytest.raises(mt.InputError, match=r"has no test\.jsonl"):
        tasks_of(f"gsm8k:path={tmp_path}")
    assert origin.asked == []


def test_a_file_is_found_from_any_folder_above_it(tmp_path):
    file = write_rows(tmp_path / "data/more/c.jsonl", [ROW])
    for place in (file, *file.parents[:3]):
        assert find_file(place, "data/more/c.jsonl") == file


@pytest.mark.parametrize(
    "suite",
    [
        "lost-in-conversation",
        "gsm8k",
        "humaneval",
        "ifeval",
        "mt-bench",
        "mt-eval",
        "structflowbench",
        "mtrag",
        "mathchat",
    ],
)
def test_another_file_is_refused_with_its_line(tmp_path, suite):
    (tmp_path / "x.jsonl").write_text('\n{"text": "Hello"}', "utf-8")
    with pytest.raises(mt.InputError, match=r"x\.jsonl, line 2: This is not a record of"):
        SUITES[suite](path=str(tmp_path / "x.jsonl"))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (gzip.compress(b"{}")[:-6], "cannot be unpacked"),
        (gzip.compress(b"\n{"), "line 2: Not valid JSON"),
        (gzip.compress(b" " * 200), "unpacks to more than"),
        (gzip.compress(b""), "has no records"),
    ],
    ids=["cut", "broken", "large", "empty"],
)
def test_a_bad_archive_is_refused(tmp_path, monkeypatch, data, cause):
    monkeypatch.setattr(reading, "MAX_FILE_BYTES", 100)
    (tmp_path / "x.gz").write_bytes(data)
    with pytest.raises(mt.InputError, match=cause):
        SUITES["gsm8k"](path=str(tmp_path / "x.gz"))


def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path):
    row = {"Question": "2\u2028and\x85二?", "ANSWER": ROW["answer"], "note": None}
    text = f"\ufeff\r\n{json.dumps(row, ensure_ascii=False)}\r\n\r\n"
    (tmp_path / "x.jsonl").write_bytes(text.encode())
    (task,) = tasks_of(f"gsm8k:path={tmp_path}/x.jsonl")
    assert (task.prompt, task.answer) == (row["Question"], "4")
