import json
from pathlib import Path

import pytest

from manyturn.runs.preferences import read_pairs
from manyturn.runs.reader import read_episodes

APPS = '''
import json
from pathlib import Path

def log(name):
    with open("calls.txt", "a") as file:
        file.write(name + "\\n")

async def chat(messages, seed):
    """Its second reply decides the outcome, which shows only in the fourth."""
    log("chat")
    if Path("down").exists():
        raise OSError("no route")
    said = [each["content"] for each in messages if each["role"] == "assistant"]
    if len(said) == 3:
        return "7" if said[1] == "I will wait." else "8"
    if len(said) == 1:
        return ("I will wait.", "I will guess.")[seed % 2]
    return "Noted, " + "abcdefghijklmnopqrstuvwxyz"[seed % 26]

async def judge(messages):
    log("judge")
    first, last = json.loads(Path("verdicts.json").read_text())
    return last if "went better" in messages[0]["content"] else first

def wire(amount: int) -> str:
    return "Sent."
'''
MODEL = "--model", "py:apps.py:chat"
JUDGE = "--from", "segments", "--judge", "py:apps.py:judge", *MODEL


@pytest.fixture
def evaluate(cli, tmp_path):
    (tmp_path / "apps.py").write_text(APPS, "utf-8")
    tasks = [{"id": name, "shards": [f"Ask {name}.", *"BCD"], "answer": 7} for name in "xyz"]
    (tmp_path / "t.json").write_text(json.dumps(tasks), "utf-8")

    def call(*flags, repeats=2):
        common = "--protocol", "sharded", "--repeats", repeats, "--out", "r.db"
        assert cli("eval", "t.json", *MODEL, *common, *flags).status == 0
        return list(read_episodes(Path("r.db")))

    return call


@pytest.fixture
def pairs(cli):
    def call(*flags, out="p.db"):
        Path("calls.txt").write_text("", "utf-8")
        result = cli("data", "pairs", "r.db", "--out", out, *flags, "--json")
        result.calls = Path("calls.txt").read_text("utf-8").split()
        result.counts = json.loads(result.out or "{}")
        result.rejected = {k: n for k, n in result.counts.get("rejected", {}).items() if n}
        result.pairs = list(read_pairs(Path(out))) if result.counts else []
        assert len(result.pairs) == result.counts.get("kept", 0)
        return result

    return call


def completions(pair):
    sides = pair.chosen, pair.rejected
    return [[each.text for each in side.messages[pair.completion(side)]] for side in sides]


def test_whole_episodes_are_paired_within_a_protocol_and_ties_are_dropped(evaluate, pairs):
    episodes = evaluate("--protocol", "full", repeats=6)
    wins = [sum(e.score.value for e in episodes if e.task.id == name) for name in "xyz"]
    expected = sum(min(won, 6 - won) for won in wins)
    Path("r.db").chmod(0o600)
    result = pairs()
    assert Path("p.db").stat().st_mode == Path("r.db").stat().st_mode
    assert (result.counts["kept"], result.rejected) == (expected, {"tie": 18 - expected})
    for pair in result.pairs:
        assert (pair.chosen.score.value, pair.rejected.score.value) == (1, 0)
        assert (pair.first_turn, pair.turns, pair.chosen.task) == (0, None, pair.rejected.task)
        assert pair.rejected.arm.protocol == "sharded"
    assert {each.wording for each in read_pairs(Path("r.db"))} == {p.wording for p in result.pairs}
    assert (result.calls, pairs().counts) == ([], result.counts)


def test_forks_share_the_history_and_the_rest_decides_which_reply_is_better(evaluate, pairs):
    evaluate("--context", "window:turns=9")
    source, flags = Path("r.db").read_bytes(), ("--from", "turns", "--turn", 2, *MODEL)
    result = pairs(*flags, "--continuations", 1)
    assert result.counts["kept"] >= 4 and len(result.calls) == 6 * 4 * 3
    for pair in result.pairs:
        assert pair.chosen.messages[:3] == pair.rejected.messages[:3]
        assert completions(pair) == [["I will wait."], ["I will guess."]]
    again = pairs(*flags, "--continuations", 1)
    assert (again.calls, again.counts) == ([], result.counts | {"tokens": 0})
    assert Path("r.db").read_bytes() == source


def test_replies_that_lead_alike_tie_and_each_continuation_is_paid_for_once(evaluate, pairs):
    evaluate(repeats=1)
    result = pairs("--from", "turns", "--turn", 3, "--trust")
    assert (result.status, result.rejected) == (1, {"tie": 3})
    few = pairs("--from", "turns", "--turn", 1, "--samples", 1, "--continuations", 1, "--trust")
    many = pairs("--from", "turns", "--turn", 1, "--samples", 1, "--continuations", 3, "--trust")
    assert (len(few.calls), len(many.calls)) == (3 * 4, 3 * 2 * 2 * 3)


@pytest.mark.parametrize(
    ("verdicts", "turns"),
    [(["<think>1 or 3?</think>2", "Reply 3: it beats reply 4."], 2), (["**2**", "It is 4."], 3)],
)
def test_segments_run_from_the_faulty_turn_and_are_equally_long(evaluate, pairs, verdicts, turns):
    failures = sum(not episode.score.passed for episode in evaluate())
    Path("verdicts.json").write_text(json.dumps(verdicts), "utf-8")
    result = pairs(*JUDGE)
    assert result.counts["tried"] == failures and result.pairs
    assert result.calls.count("chat") == failures * 5 * 3
    for pair in result.pairs:
        better, worse = completions(pair)
        assert (pair.first_turn, pair.turns) == (1, turns)
        assert (better[0], worse[0]) == ("I will wait.", "I will guess.")
        assert len(better) == len(worse) == 2 * turns - 1
    assert pairs(*JUDGE).calls == []


@pytest.mark.parametrize(
    ("verdict", "check"),
    [("Looks fine", "no_verdict"), ("2 or 3", "no_verdict"), ("0", "no_fault"), ("3", "no_better")],
)
def test_a_verdict_that_leads_nowhere_makes_no_pair(evaluate, pairs, verdict, check):
    failures = sum(not episode.score.passed for episode in evaluate())
    Path("verdicts.json").write_text(json.dumps([verdict, "4"]), "utf-8")
    result = pairs(*JUDGE)
    assert (result.status, result.rejected) == (1, {check: failures})
    assert result.calls.count("judge") == failures * (3 if check == "no_verdict" else 1)


def test_an_outage_and_a_spent_budget_resume_and_other_settings_replace(evaluate, pairs):
    evaluate()
    flags = "--from", "turns", "--turn", 2, "--continuations", 1, *MODEL
    Path("down").touch()
    down = pairs(*flags)
    assert (down.status, down.counts["unfinished"], down.rejected) == (3, 6, {})
    Path("down").unlink()
    short, rest = pairs(*flags, "--budget-tokens", 100), pairs(*flags)
    assert (short.status, rest.status, len(short.calls + rest.calls)) == (3, 0, 6 * 4 * 3)
    whole = pairs()
    assert "taken out" in whole.err and all(pair.turns is None for pair in whole.pairs)
    back = pairs(*flags)
    assert (back.calls, back.counts["kept"]) == ([], rest.counts["kept"])


def test_code_that_the_run_names_is_not_even_loaded_without_trust(evaluate, pairs, monkeypatch):
    evaluate("--tools", "py:apps.py:wire")
    monkeypatch.setenv("XDG_STATE_HOME", str(Path("another-user").resolve()))
    assert "Name it yourself with --tools" in pairs("--from", "turns", *MODEL).err
    assert "may act on the world" in pairs("--from", "turns", "--trust").err
    declared = "--from", "turns", "--tools", "py:apps.py:wire,replayable=true"
    assert pairs(*declared, "--turn", 2, "--limit", 2, *MODEL).counts["tried"] == 2
    Path("apps.py").write_text(APPS + "Path('ran').touch()", "utf-8")
    refused = pairs(*declared)
    assert (refused.status, Path("ran").exists()) == (2, False)
    assert "--model" in refused.err and "--trust" in refused.err
    changed = pairs(*declared, "--trust")
    assert (changed.status, changed.calls) == (2, []) and "has changed" in changed.err


def test_bad_requests_are_refused_and_nothing_is_lost(evaluate, pairs):
    evaluate("--temperature", 0)
    Path("other.db").write_bytes(Path("r.db").read_bytes())
    for result, words in [
        (pairs(out="r.db"), "the run itself"),
        (pairs(out="other.db"), "did not make"),
        (pairs("--from", "turns", "--trust"), "temperature 0"),
        (pairs("--from", "segments"), "Add --judge"),
        (pairs("--turn", 2), "--turn is for turns"),
        (pairs("--from", "turns", "--model", "py:apps.py:judge"), "played none"),
    ]:
        assert (result.status, result.calls) == (2, []) and words in result.err
    assert len(list(read_episodes(Path("other.db")))) == 6


def test_a_run_of_pairs_is_reported_and_never_parted(cli, evaluate, pairs):
    evaluate()
    pairs("--from", "turns", "--turn", 2, *MODEL)
    count = len(list(read_pairs(Path("p.db"))))
    result = cli("report", "p.db")
    assert result.status == 0
    assert f"{count} preference pairs of 3 tasks" in result.out
    assert "loss from reply 2 on" in result.out
    assert json.loads(cli("report", "p.db", "--json").out)["pairs"] == {
        "count": count,
        "tasks": 3,
        "chosen": {"score": 1, "replies": 1, "characters": len("I will wait.")},
        "rejected": {"score": 0, "replies": 1, "characters": len("I will guess.")},
    }
    assert "--format preference" in cli("export", "p.db", "--format", "openai").err
    result = cli("data", "select", "p.db", "--out", "s.db")
    assert "one side of a pair" in result.err and not Path("s.db").exists()


def test_the_report_warns_if_length_alone_tells_the_sides_apart(cli, evaluate, pairs, monkeypatch):
    evaluate()
    pairs("--from", "turns", "--turn", 2, *MODEL)
    assert "the shorter" not in cli("report", "p.db").out
    monkeypatch.setattr("manyturn.analysis.pair_page._FEWEST_FOR_BIAS", 2)
    assert "the shorter in 100%" in cli("report", "p.db").out
