"""BFCL_DATA=FOLDER holds the same tests of scoring to the complete files."""

import decimal
import json
import os
import re
import shutil
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import manyturn as mt
from manyturn.envs.bfcl import services
from manyturn.envs.bfcl.entry import Entry, entry_of
from manyturn.envs.bfcl.notation import parse_call
from manyturn.envs.tools.toolbox import ToolError
from manyturn.runs.checking import check_protocols
from manyturn.runs.taskset import load_tasks
from manyturn.suites.bfcl import bfcl
from support.agent_suites import forking, official_source, play
from support.fakes import FakeModel
from support.needs import need
from support.tool_play import assert_paired, call, calling, results

BASE = "BFCL_v4_multi_turn_base.json"


@pytest.fixture
def folder(shared_data):
    need(find_spec("bfcl_eval"), "bfcl-eval is missing")
    return shared_data / "bfcl"


@cache
def read(folder, services=True):
    return {task.id: task for task in bfcl(path=str(folder), kind="all", services=services)}


@pytest.fixture
def scored(folder):
    return Path(os.environ.get("BFCL_DATA", folder))


def gold(task):
    return [[(c.name, c.arguments) for c in turn.gold] for turn in entry_of(task).turns]


def agent(turns):
    """Makes each turn's calls in one reply, and then says that it is done."""

    def reply(messages):
        due = turns[sum(each.role == "user" for each in messages) - 1]
        if messages[-1].role == "tool" or not due:
            return "Done."
        return calling(*(call(name, **arguments) for name, arguments in due))

    return FakeModel(reply)


def lines(file):
    return [json.loads(line) for line in file.read_text("utf-8").split("\n") if line]


@pytest.mark.parametrize(
    ("kind", "figures"),
    [
        ("base", (40, 147, 239, 2)),
        ("miss_func", (20, 96, 120, 22)),
        ("miss_param", (20, 96, 120, 22)),
        ("long_context", (20, 76, 120, 2)),
    ],
)
def test_the_check_figures(folder, kind, figures):
    tasks = load_tasks(f"bfcl:path={folder},kind={kind}").by_version.values()
    turns = [turn for task in tasks for turn in gold(task)]
    assert (len(tasks), len(turns), sum(map(len, turns)), turns.count([])) == figures


def test_schemas_have_the_types_of_json(folder):
    shown = {f.name: f.parameters for t in read(folder).values() for f in entry_of(t).functions}
    assert len(shown) == 128 and not re.search('"type": "(dict|float)"', json.dumps(shown))


def test_positional_arguments_get_the_names_that_the_services_give_them(folder, copy):
    task = read(folder)["multi_turn_miss_func_0"]
    assert gold(task)[3] == [("sort", {"file_name": "final_report.pdf"})]
    entry = lines(folder / BASE)[-1] | {"question": [[{"role": "user", "content": "Insure it."}]]}
    key = {"id": entry["id"], "ground_truth": [["purchase_insurance('t', 'full', 'b1', 5, 'c')"]]}
    (copy / BASE).write_text(json.dumps(entry), "utf-8")
    (copy / "possible_answer" / BASE).write_text(json.dumps(key), "utf-8")
    (((_, arguments),),) = gold(*bfcl(path=str(copy)))
    assert (arguments["booking_id"], arguments["insurance_cost"]) == ("b1", 5)


def test_variations_of_one_conversation_are_one_unit(folder):
    alike = [task.id for task in read(folder).values() if task.cluster == "10"]
    assert len(alike) == 4 and all(name.endswith("_10") for name in alike)


async def test_the_gold_calls_pass_every_entry_and_doing_nothing_passes_none(scored):
    for task in read(scored).values():
        episode = await play(task, agent(gold(task)))
        assert episode.score.value == sum(episode.rewards) == 1, (task.id, episode.score)
        idle = await play(task, FakeModel("Done."))
        assert idle.score.value == 0 and idle.score.extracted.endswith("no call was made")


def mutated(turns, rng):
    turns = [list(turn) for turn in turns]
    at = rng.choice([at for at, turn in enumerate(turns) if turn])
    turn, place = turns[at], rng.randrange(len(turns[at]))
    name, arguments = turn[place]
    match rng.choice(["drop", "repeat", "shuffle", "early", "late", "alter", "omit", "extra"]):
        case "drop":
            del turn[place]
        case "repeat":
            turn.append(turn[place])
        case "shuffle":
            rng.shuffle(turn)
        case "early":
            turns[max(0, at - 1)].append(turn.pop(0))
        case "late":
            turns[min(len(turns) - 1, at + 1)].insert(0, turn.pop())
        case "alter" if arguments:
            key = rng.choice(list(arguments))
            turn[place] = name, arguments | {key: arguments[key] * 2}
        case "omit" if arguments:
            turn[place] = name, dict(list(arguments.items())[:-1])
        case _:
            rng.choice(turns).append(rng.choice([each for turn in turns for each in turn]))
    return turns


async def test_verdicts_are_those_of_the_makers_checker(scored):
    import mpmath
    from bfcl_eval.eval_checker.multi_turn_eval.multi_turn_checker import multi_turn_checker

    entries = {e["id"]: e for file in scored.glob("*multi_turn_*.json") for e in lines(file)}
    keys = (scored / "possible_answer").glob("*multi_turn_*.json")
    answers = {each["id"]: each["ground_truth"] for file in keys for each in lines(file)}
    verdicts = []
    for task in read(scored).values():
        for number in range(2):
            turns = mutated(gold(task), Random(f"{task.id} {number}"))
            written = [[[f"{name}(**{given!r})" for name, given in turn]] for turn in turns]
            with decimal.localcontext(), mpmath.workprec(53):
                theirs = multi_turn_checker(
                    written, answers[task.id], entries[task.id], "", f"m{number}"
                )
            ours = (await play(task, agent(turns))).score
            assert ours.passed == theirs["valid"], (task.id, turns, ours)
            verdicts.append(ours.passed)
    print(f"{len(verdicts)} verdicts, {sum(verdicts)} of them passes")
    assert 0.2 < sum(verdicts) / len(verdicts) < 0.8


async def test_a_wrong_call_ends_the_episode_at_its_turn(folder):
    task = read(folder)["multi_turn_base_0"]
    turns = gold(task)
    turns[1].append(("touch", {"file_name": "stray.txt"}))
    episode = await play(task, agent(turns))
    assert episode.score == mt.Score(
        0.0,
        "turn 2: the state of the services differs",
        {"turns_passed": 0.25, "base": 0, "tool_calls": 6, "tool_error_rate": 0},
    )
    assert sum(each.role == "user" for each in episode.messages) == 2


async def test_a_withheld_tool_is_handed_over_in_the_empty_turn(folder):
    task = read(folder)["multi_turn_miss_func_0"]
    turns = gold(task)
    turns[2] = [("sorted", {})]
    episode = await play(task, model := agent(turns))
    offered = {
        sum(each.role == "user" for each in messages): {
            t["function"]["name"] for t in options.tools
        }
        for messages, options in model.requests
    }
    assert offered[1] == offered[3] == offered[4] - {"sort"} != offered[4] == offered[5]
    assert "'sort'" not in next(text for text in results(episode) if "'sorted'" in text)
    assert episode.score.passed and all(m.text for m in episode.messages if m.role == "user")
    assert_paired(episode.messages)


async def test_long_results_reach_the_model_whole(folder):
    tasks = [task for task in read(folder).values() if "long_context" in task.id]
    texts = [text for task in tasks[:12] for text in results(await play(task, agent(gold(task))))]
    assert max(map(len, texts)) > 10_000 and not any("left out]" in text for text in texts)


async def test_the_twenty_first_step_of_a_turn_fails_the_entry(folder):
    episode = await play(read(folder)["multi_turn_base_0"], FakeModel(calling(call("pwd"))))
    assert (len(episode.turns), episode.ending.reason) == (21, "max_tool_steps")
    assert episode.score.value == 0


def started(name, kind="base", **settings):
    return services.Services(Entry(kind, (), (), {name: settings}))


@pytest.mark.parametrize(
    ("service", "name", "arguments"),
    [
        ("MathAPI", "power", {"base": 9, "exponent": 9**12}),
        ("MathAPI", "power", {"base": 9, "exponent": 10**400}),
        ("MathAPI", "logarithm", {"value": 2, "base": 3, "precision": 10**9}),
        ("MathAPI", "logarithm", {"value": 2, "base": 3, "precision": "999999999"}),
        ("MathAPI", "square_root", {"number": 2, "precision": 10**12}),
        ("MathAPI", "round_number", {"number": 5, "decimal_places": -(10**10)}),
        ("TravelAPI", "compute_exchange_rate", {"value": "9" * 50_000}),
        ("GorillaFileSystem", "echo", {"content": "x" * 200_000}),
    ],
)
def test_a_costly_call_is_refused_before_it_runs(folder, service, name, arguments):
    with pytest.raises(ToolError, match=r"at most|over 1,000 digits|may have"):
        (each := started(service)).call(name, arguments)
    assert each.results == ()


def test_folders_that_hold_themselves_or_keep_doubling_stop_the_services(folder):
    (files := started("GorillaFileSystem")).call("mkdir", {"dir_name": "a"})
    with pytest.raises(ToolError, match="holds itself"):
        files.call("cp", {"source": "a", "destination": "a"})
    (files := started("GorillaFileSystem")).call("mkdir", {"dir_name": "a"})
    with pytest.raises(ToolError, match="too large"):
        for number in range(20):
            files.call("cp", {"source": "a", "destination": f"b{number}"})
            files.call("mv", {"source": f"b{number}", "destination": "a"})
    with pytest.raises(ToolError, match="too large"):
        files.call("find", {})


def test_a_call_leaves_nothing_behind_for_other_episodes(folder):
    import mpmath

    maths, before = started("MathAPI"), (mpmath.mp.prec, decimal.getcontext().prec)
    assert "1.414" in maths.call("square_root", {"number": 2, "precision": 4})
    assert "mpf" in maths.call("logarithm", {"value": 8, "base": 2, "precision": 3})
    assert (mpmath.mp.prec, decimal.getcontext().prec) == before
    first, second = (started("TwitterAPI", authenticated=True) for _ in range(2))
    tweet = json.loads(first.call("post_tweet", {"content": "Hello"}))
    first.call("mention", {"tweet_id": tweet["id"], "mentioned_usernames": ["ann"]})
    assert json.loads(second.call("post_tweet", {"content": "Hello"}))["mentions"] == []
    first, second = (started("TravelAPI", "long_context")._instances["TravelAPI"] for _ in range(2))
    card = next(iter(first.credit_card_list))
    assert first.credit_card_list[card] is not second.credit_card_list[card]


async def test_a_model_reaches_only_the_listed_methods(folder):
    names = ["_load_scenario", "__init__", "eval", "send_message"]
    episode = await play(read(folder)["multi_turn_base_0"], agent([[(name, {}) for name in names]]))
    assert [text[:23] for text in results(episode)] == ["Error: There is no tool"] * 4


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text() | st.floats(-1e9, 1e9),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


@given(values, values)
def test_a_call_string_gives_back_its_values(first, second):
    assert parse_call(f" f({first!r}, b={second!r})") == ("f", [first], {"b": second})


@pytest.mark.parametrize(
    "text",
    [
        *("", "f", "f(g())", "a.f()", "f(x=9**9**9)", "f(**{})", "f(*[1])", "f(1e999)", "f(b'')"),
        *("f(); g()", "f({[]: 1})", "f('\\ud800')", "f(" + "[" * 5000 + "]" * 5000 + ")"),
    ],
    ids=lambda text: text[:12],
)
def test_what_is_not_a_plain_call_is_refused(text):
    with pytest.raises(ValueError, match="not one call with plain values"):
        parse_call(text)


@pytest.fixture
def copy(folder, tmp_path):
    return Path(shutil.copytree(folder, tmp_path / "bfcl", copy_function=shutil.copyfile))


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        (BASE, '["TwitterAPI"', '["subprocess.Popen"', "line 1: .*involved_classes must be among"),
        (BASE, '"multi_turn_base_0"', '"simple_0"', "line 1: .*its id is not"),
        (BASE, '"multi_turn_base_0"', '"multi_turn_base_1"', "line 1: .*has nothing for"),
        (BASE, '"contents"', '"inside"', "line 1: .*GorillaFileSystem cannot start"),
        (BASE, '"question": [', '"question": [[], ', "line 1: .*a list for each turn"),
        (BASE, '"path"', '"missed_function": {"1": ["cd"]}, "path"', "keyed by its empty turns"),
        (f"possible_answer/{BASE}", "cd(folder='document')", "cd(open('x'))", "answer.*line 1: "),
        (f"possible_answer/{BASE}", "cd(folder='document')", "exec('1')", "none of its tools"),
        (f"possible_answer/{BASE}", "cd(folder='document')", "cd(1, 2)", "too many arguments"),
        ("multi_turn_func_doc/posting_api.json", '"retweet"', '"_load_scenario"', "no method '_l"),
    ],
)
def test_a_fault_in_a_file_is_named(copy, file, old, new, message):
    text = (copy / file).read_text("utf-8")
    assert old in text
    (copy / file).write_text(text.replace(old, new, 1), "utf-8")
    with pytest.raises(mt.InputError, match=message):
        bfcl(path=str(copy))


def test_a_selection_saved_on_windows_finds_its_answers(folder, copy):
    text = json.dumps(lines(folder / BASE)[1:3], indent=2).replace("\n", "\r\n")
    (mine := copy / "mine.json").write_bytes(text.encode("utf-8-sig"))
    assert bfcl(path=str(mine)) == list(read(folder).values())[1:3]
    (alone := copy.parent / "mine.json").write_bytes(mine.read_bytes())
    with pytest.raises(mt.InputError, match=f"needs possible_answer/{BASE} beside it"):
        bfcl(path=str(alone))


def test_without_a_path_it_downloads_once_at_the_pinned_commit(folder, tmp_path, monkeypatch):
    commit = "6ea57973c7a6097fd7c5915698c54c17c5b1b6c8"
    prefix = f"/ShishirPatil/gorilla/{commit}/berkeley-function-call-leaderboard/bfcl_eval/data/"
    with official_source(monkeypatch, tmp_path, prefix, folder) as asked:
        assert (
            bfcl(kind="miss_func") == bfcl(kind="miss_func") == list(read(folder).values())[40:60]
        )
    assert len(asked) == 10


async def test_without_the_package_calls_are_matched_only_on_request(shared_data, monkeypatch):
    for module in services.MODULES.values():
        monkeypatch.setitem(sys.modules, f"{services._PACKAGE}.{module}", None)
    with pytest.raises(
        mt.InputError, match=r"(?s)--no-deps bfcl-eval.*services=false.*not the off"
    ):
        bfcl(path=str(shared_data / "bfcl"))
    tasks = read(shared_data / "bfcl", services=False)
    assert {task.protocol for task in tasks.values()} == {"bfcl-unofficial"}
    for task in list(tasks.values())[::5]:
        assert (await play(task, agent(gold(task)))).score.passed
        assert not (await play(task, FakeModel("Done."))).score.passed
    task = tasks["multi_turn_miss_func_0"]
    for at, calls, fault in [
        (0, [("ls", {}), *gold(task)[0][::-1]], None),
        (2, [("ls", {})], "turn 3: a call was made before the request could be met"),
        (3, [("sort", {"file_name": "other"})], "turn 4: the gold call of sort is missing"),
    ]:
        turns = gold(task)
        turns[at] = calls
        assert (await play(task, agent(turns))).score.extracted == fault


async def test_it_resumes_and_forks(folder, tmp_path):
    task, out = read(folder)["multi_turn_miss_func_0"], tmp_path / "run.db"
    (reply,) = agent(gold(task)).responses
    model = FakeModel(*[reply] * 6, mt.ModelError("down"), reply)
    for status in ("error", "done"):
        (episode,) = (await mt.aevaluate([task], model, out=out, progress=False)).episodes()
        assert episode.status == status
    assert episode.score.passed and len(model.requests) == len(episode.turns) + 1 == 10
    with forking(out, task, model) as fork:
        again = await fork(episode, 7)
    assert again.score.passed and again.state == episode.state and len(model.requests) == 12


@pytest.mark.parametrize("options", ["kind=miss_func", "services=false"])
async def test_it_conforms(folder, options):
    tasks = load_tasks(f"bfcl:path={folder},{options}", limit=1)
    model = agent(gold(*tasks.by_version.values()))
    assert [each.failures async for each in check_protocols(tasks, model=model)] == [[]]
