import http.client
import json
import socket
import urllib.request
from contextlib import closing
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import pytest

import manyturn as mt
from manyturn.core.errors import InputError
from manyturn.runs.conversations import open_conversations
from manyturn.viewer.curves import MAX_POINTS, read_curves
from manyturn.viewer.saving import SavedPage
from manyturn.viewer.sources import open_sources
from support.fakes import start_cli
from support.viewing import awkward_episodes, episode, viewing, write_run, write_training


def ask(url, path, method="GET", headers=None, **query):
    with closing(http.client.HTTPConnection(urlsplit(url).netloc)) as connection:
        connection.request(method, f"{path}?{urlencode(query)}", headers=headers or {})
        response = connection.getresponse()
        body = response.read()
        response.json = json.loads(body) if "json" in response.headers["Content-Type"] else None
        return response


@pytest.fixture
def path(tmp_path):
    return write_run(tmp_path / "run.db", awkward_episodes())


def test_it_answers_only_reads_by_this_machines_names(path):
    before = path.read_bytes()
    with viewing(path) as url:
        assert urlsplit(url).hostname == "127.0.0.1"
        assert "default-src 'none'" in ask(url, "/").headers["Content-Security-Policy"]
        assert ask(url, "/api/listing", headers={"Host": "localhost:1"}, run="run.db").status == 200
        for host in ("example.invalid", "127.0.0.1.example.invalid", ""):
            assert ask(url, "/", headers={"Host": host}).status == 403
        assert ask(url, "/api/state", headers={"Sec-Fetch-Site": "cross-site"}).status == 403
        assert ask(url, "/api/listing", "POST", run="run.db").status == 405
        assert "No run of this name" in ask(url, "/api/listing", run=str(path)).json["error"]
        assert "names no episode" in ask(url, "/api/episodes", run="run.db", key="1'").json["error"]
        assert ask(url, "/api/episodes", run="run.db", key="9.9.9").json == [None]
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def test_a_search_finds_what_was_said_and_not_how_it_is_stored(path):
    write_run(path, [episode("shares its opening", "Where is my order?", "Lost.")])
    found = {
        "my ORDER": ["3.2.0", "4.2.0"],
        "ŁÓDŹ": ["3.2.0"],
        "ask the shop": ["3.2.0"],
        '"order":': ["3.2.0"],
        "hush": ["2.2.0"],
        "assistant": [],
        "base64": [],
        "%": [],
    }
    with viewing(path) as url:
        assert {q: ask(url, "/api/search", run="run.db", q=q).json for q in found} == found


def test_a_recording_is_read_while_it_is_written_and_erased(tmp_path):
    path, said = tmp_path / "live.db", episode("t", "Hello there", "Hi")
    with open_conversations(path, mt.Arm("a", "m", "live")) as recording, viewing(path) as url:
        assert ask(url, "/api/listing", run="live.db").json["rows"] == []
        recording.extend(None, "tip", said.messages, said.turns[0])
        assert ask(url, "/api/state").json["sources"][0]["stamp"]
        (row,) = ask(url, "/api/listing", run="live.db").json["rows"]
        assert ask(url, "/api/search", run="live.db", q="hello").json == [row[0]]
        assert ask(url, "/api/overview", run="live.db").json["arms"][0]["ran"] == 1
        recording.forget_before(float("inf"))
        assert ask(url, "/api/episodes", run="live.db", key=row[0]).json == [None]
        assert ask(url, "/api/listing", run="live.db").json["rows"] == []


def test_the_command_prints_its_address_and_tells_namesakes_apart(path, tmp_path):
    other = write_run(tmp_path / "other" / "run.db", [])
    with start_cli("view", path, other, path, "--port", 0) as process:
        try:
            url = process.stdout.readline().split()[-1]
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as page:
                assert b"<title>manyturn</title>" in page.read()
            sources = ask(url, "/api/state").json["sources"]
            assert [each["name"] for each in sources] == ["run.db", "run.db (2)"]
        finally:
            process.terminate()
        assert process.communicate() == ("", "") and process.returncode == 0


def test_bad_input_gets_one_line(cli, path):
    Path("notes.txt").write_text("Not a run at all.", "utf-8")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refusals = {
            (): "Name a run",
            ("absent.db",): "There is no run",
            ("notes.txt",): "is not a manyturn run",
            (".",): "has no training.json",
            (path, "--port", 70000): "no port 70000",
            (path, "--port", taken.getsockname()[1]): "already in use",
        }
        for arguments, words in refusals.items():
            done = cli("view", *arguments)
            assert done.status == 2 and words in done.err and done.err.count("\n") == 1
    write_training(Path("trained"))
    assert "the run itself" in cli("report", "trained", "--html", "trained/rollouts.db").err


def test_a_task_that_is_too_large_to_save_does_not_keep_out_the_rest(tmp_path):
    episodes = [
        episode("passed", "a", "b", score=1),
        episode("huge", "a" * 10**6, "b", score=0),
        episode("failed", "c", "d", score=0),
    ]
    page = SavedPage(open_sources([write_run(tmp_path / "run.db", episodes)])[0], 500_000)
    assert "holds 2 of 3 conversations" in page.left_out and len(page.html().encode()) < 500_000


def test_the_figures_of_a_job_are_read_while_a_line_is_half_written(tmp_path):
    folder = write_training(tmp_path / "trained")
    lines = [json.dumps({"step": step, "loss": step, "kl": None}) for step in range(1, 3001)]
    (folder / "metrics.jsonl").write_text("\ufeff" + "\r\n".join([*lines, '{"ste']), "utf-8")
    curves = read_curves(folder)
    assert curves["steps"] == 3000 and list(curves["series"]) == ["loss"]
    assert len(curves["series"]["loss"]) == MAX_POINTS and curves["series"]["loss"][0] == (3, 2)
    assert curves["recipe"] == {"model": "hf:tiny", "steps": "4", "lora.rank": "2"}
    (folder / "metrics.jsonl").write_text(f"{lines[0]}\n[]\n", "utf-8")
    with pytest.raises(InputError, match=r"metrics\.jsonl, line 2"):
        read_curves(folder)
