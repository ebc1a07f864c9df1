import json
import runpy
import shutil
from pathlib import Path

import pytest

import manyturn as mt
from manyturn.envs.tau2.case import case_of
from manyturn.envs.tau2.databases import database
from manyturn.runs.checking import check_protocols
from manyturn.runs.taskset import load_tasks
from manyturn.suites.tau2 import tau2
from support.agent_suites import forking, official_source, play
from support.fakes import FakeModel
from support.needs import ROOT
from support.tool_play import assert_paired, call, calling, results

EXAMPLE = ROOT / "examples" / "tau2_mock.py"
TOOLS = f"py:{EXAMPLE}:Mock"
Mock = runpy.run_path(str(EXAMPLE))["Mock"]

CREATE = calling(call("create_task", user_id="user_1", title="Important Meeting"))
DISMISS = calling(call("dismiss_notification", notification_id="notif_1"))
JUDGE = """
import re

def judge(messages):
    prompt = messages[-1]["content"]
    unmet = "is complimented" in prompt and "look great" not in prompt
    return re.search(r"GRADE-\\w+", prompt)[0] + (": no" if unmet else ": yes")
"""


def complete(task_id):
    return calling(call("update_task_status", task_id=task_id, status="completed"))


def customer(*replies):
    return FakeModel(*(replies or ["Hello, I need a hand."]), "[END]", name="user", identity="user")


@pytest.fixture
def folder(shared_data):
    return shared_data / "tau2_bench"


@pytest.fixture
def mock(folder):
    return {task.id: task for task in tau2(path=str(folder / "mock"))}


@pytest.fixture
def copy(folder, tmp_path):
    return Path(shutil.copytree(folder / "mock", tmp_path / "own", copy_function=shutil.copyfile))


def written(copy, **fields):
    record = {"id": 7, "user_scenario": {"instructions": "You need a hand."}} | fields
    (copy / "tasks.json").write_text(json.dumps([record]), "utf-8")
    return tau2(path=str(copy))[0]


async def score(task, *replies, user=None, tools=TOOLS):
    episode = await play(task, FakeModel(*replies, "Done."), user=user or customer(), tools=tools)
    assert_paired(episode.messages)
    return episode.score or episode.ending.reason


def test_the_check_figures_of_telecom(folder):
    tasks = list(load_tasks(f"tau2:path={folder},domain=telecom").by_version.values())
    criteria = [case_of(task).criteria for task in tasks]
    actions = [action for each in criteria for action in each.actions]
    assert (len(tasks), len(actions), sum(a.requestor == "user" for a in actions)) == (14, 19, 13)
    assert sum(len(each.env_assertions) for each in criteria) == 23
    assert sum("ACTION" in each.checks() for each in criteria) == 2
    assert tasks[0].id == "[mobile_data_issue]user_abroad_roaming_enabled_off[PERSONA:None]"
    for name in ("main_policy.md", "tech_support_manual.md"):
        assert (folder / "telecom" / name).read_text("utf-8").strip() in tasks[0].system
    assert database(tasks[0], "user_db", None)["device"]["battery_level"] == 80
    assert database(tasks[0], "db", None)["customers"][0]["customer_id"] == "C1001"


async def test_a_telecom_task_is_solved_by_the_user_on_the_agents_advice(folder, tmp_path):
    class Phone:
        replayable = True
        user_tools = ("toggle_roaming",)
        task_tools = (
            *("load_databases", "set_user_info", "set_user_location", "turn_roaming_off"),
            *("assert_mobile_data_status", "assert_internet_speed"),
        )

        def load_databases(self, user_db: dict):
            self.device = user_db["device"]

        def set_user_info(self, name: str, phone_number: str): ...

        def set_user_location(self, abroad: bool): ...

        def enable_roaming(self, customer_id: str, line_id: str): ...

        def turn_roaming_off(self):
            self.device["roaming_enabled"] = False

        def toggle_roaming(self):
            self.device["roaming_enabled"] ^= True

        def assert_mobile_data_status(self, expected_status: bool):
            return self.device["roaming_enabled"] == expected_status

        def assert_internet_speed(self, expected_speed: int, expected_desc: str):
            return self.device["roaming_enabled"]

    task, toggle = tau2(path=str(folder / "telecom"))[0], calling(call("toggle_roaming"))
    assert (await score(task, toggle, tools=Phone)).extracted == ["ENV_ASSERTION"]
    user, agent = customer("No data.", toggle, "It works."), FakeModel("Turn roaming on.")
    run = await mt.aevaluate([task], agent, user=user, tools=Phone, out=tmp_path / "run.db")
    assert [(each.task.id, each.score.value) for each in run.episodes()] == [(task.id, 1)]


async def test_the_gold_actions_pass_each_mock_task_and_doing_nothing_passes_none(mock):
    assert len(mock) == 9
    for task in mock.values():
        criteria = case_of(task).criteria
        calls = calling(*(call(each.name, **each.arguments) for each in criteria.actions or ()))
        user = customer("Hello.", DISMISS, "Thanks.") if "user_tools" in task.id else None
        words = " ".join(criteria.communicate_info or ["Done."])
        replies = calls if calls.tool_calls else complete("task_2"), words
        earned = await score(task, *replies, user=user)
        assert earned.passed, task.id
        assert (await score(task)).value == 0, task.id


async def test_a_task_that_only_a_judge_can_check_is_skipped_without_one(folder, tmp_path, caplog):
    assert "create_task_1_nl_eval" not in [task.id for task in tau2(path=str(folder))]
    assert "Using 9 tasks" in caplog.text and "skipping 1 that only a judge can" in caplog.text
    (tmp_path / "judge.py").write_text(JUDGE, "utf-8")
    tasks = tau2(path=str(folder), judge=f"py:{tmp_path / 'judge.py'}:judge")
    (task,) = [each for each in tasks if each.scorer]
    assert (len(tasks), task.id) == (10, "create_task_1_nl_eval")
    assert (await score(task, CREATE, "You look great.")).passed
    half = await score(task, CREATE)
    assert (half.value, half.metrics["nl_assertions_met"]) == (0, 0.5)


@pytest.mark.parametrize(
    "criteria",
    [None, {}, {"actions": [], "reward_basis": ["ACTION"]}, {"actions": [], "reward_basis": []}],
)
def test_a_task_with_nothing_to_check_is_never_played(copy, criteria, caplog):
    with pytest.raises(mt.InputError, match="can be checked"):
        written(copy, evaluation_criteria=criteria)
    assert "skipping 1 with nothing to check" in caplog.text


async def test_an_empty_list_of_actions_means_that_nothing_may_change(copy):
    criteria = {"actions": [], "nl_assertions": None, "reward_basis": ["DB", "NL_ASSERTION"]}
    task = written(copy, evaluation_criteria=criteria)
    assert (await score(task)).passed and (await score(task, CREATE)).extracted == ["DB"]


async def test_listed_actions_count_only_where_the_basis_names_them(copy, mock):
    actions = [{"name": "get_users", "arguments": {}}]
    assert (await score(written(copy, evaluation_criteria={"actions": actions}))).passed
    task = written(copy, evaluation_criteria={"actions": actions, "reward_basis": ["ACTION"]})
    assert not (await score(task)).passed
    assert (await score(task, CREATE, calling(call("get_users")))).passed
    task = mock["impossible_task_1"]  # Its compare_args are empty.
    assert (await score(task, calling(call("transfer_to_human_agents", summary="Any.")))).passed
    assert not (await score(task, calling(call("transfer_to_human_agents")))).passed


async def test_the_users_own_actions_and_negated_assertions_are_checked(copy):
    arguments = {"notification_id": "notif_1"}
    assertion = {"func_name": "assert_notification_status", "assert_value": False}
    criteria = {
        "actions": [{"name": "dismiss_notification", "requestor": "user", "arguments": arguments}],
        "env_assertions": [assertion | {"arguments": arguments | {"expected_status": "unread"}}],
        "reward_basis": ["DB", "ACTION", "ENV_ASSERTION"],
    }
    task = written(copy, evaluation_criteria=criteria)
    assert (await score(task, user=customer(DISMISS, "I did it."))).passed
    assert (await score(task, DISMISS)).extracted == ["ENV_ASSERTION", "ACTION"]


async def test_information_must_reach_the_user(copy):
    task = written(copy, evaluation_criteria={"communicate_info": ["1200 Dollars"]})
    assert (await score(task, "It is 1,200 dollars.")).passed
    assert not (await score(task, "<think>1200 dollars</think>A lot.")).passed
    assert not (await score(task, user=customer("Is it 1200 dollars?"))).passed


async def test_the_history_is_shown_to_both_sides_and_its_calls_have_happened(mock):
    task, user = mock["update_task_with_message_history"], customer("Please finish it.")
    again = mt.Message("assistant", None, (mt.ToolCall("call_1", "get_users", "{}"),))
    episode = await play(task, FakeModel(again, "Done."), user=user, tools=TOOLS)
    roles = ["system", "user", "assistant", "tool", "assistant", "user"]
    assert [each.role for each in episode.messages[:6]] == roles and episode.turns[0].position == 6
    assert json.loads(results(episode)[1])[0]["tasks"] == ["task_1", "task_2"]
    assert_paired(episode.messages)
    heard = user.requests[0][0]
    assert [each.role for each in heard] == ["system", "user", "assistant", "user"]
    assert heard[-1].text == episode.messages[4].text


async def test_after_a_history_that_ends_with_the_user_the_agent_speaks_first(copy):
    own = {"id": "c", "name": "dismiss_notification", "arguments": {"notification_id": "notif_1"}}
    history = [
        {"role": "user", "tool_calls": [own]},
        {"role": "tool", "id": "c", "content": "Dismissed."},
        {"role": "user", "content": "Say hi."},
    ]
    start, criteria = {"message_history": history}, {"communicate_info": ["hi"]}
    task = written(copy, initial_state=start, evaluation_criteria=criteria)
    episode = await play(task, FakeModel("Hi."), user=FakeModel("[END]"), tools=TOOLS)
    assert [each.text for each in episode.messages[1:]] == ["Say hi.", "Hi."]
    assert episode.score.passed
    with pytest.raises(mt.InputError, match=r"line 1: .*no result follows the call"):
        written(copy, initial_state={"message_history": history[:1]})


def test_initial_data_is_merged_into_a_copy(mock):
    task = mock["update_task_with_initialization_data"]
    merged = database(task, "db", case_of(task).start.initialization_data.agent_data)
    owner = {"user_id": "user_1", "name": "Test User", "tasks": ["task_1", "task_2"]}
    assert merged["users"] == {"user_1": owner} and list(merged["tasks"]) == ["task_1", "task_2"]
    assert list(database(task, "db", None)["tasks"]) == ["task_1"]


async def test_each_side_sees_only_what_is_its_own(mock):
    task = mock["update_task_with_user_tools"]
    agent = FakeModel(calling(call("add_notification")), "<think>zebra</think>Done.")
    user = customer(calling(call("check_notifications")), "Please close it.")
    episode = await play(task, agent, user=user, tools=TOOLS)
    names = [{t["function"]["name"] for t in side.requests[0][1].tools} for side in (agent, user)]
    agents = {"get_users", "create_task", "update_task_status", "transfer_to_human_agents"}
    assert names == [agents, set(Mock.user_tools)]
    assert results(episode)[0].startswith("Error: There is no tool")
    for words in ("You just received", "Professional", "notif_1"):
        assert words in str(user.requests) and words not in str(agent.requests)
    assert "zebra" not in str(user.requests) and "Mock Domain Policy" not in str(user.requests)


@pytest.mark.parametrize(
    ("draft", "fault"),
    [
        (lambda messages: messages[0].text.partition("Why you are writing")[2], "leaked"),
        ("How can I help you?", "spoke as the assistant"),
        ("[END]", "stopped early"),
    ],
)
async def test_a_faulty_user_spoils_the_episode_and_no_scenario_stands_in(mock, draft, fault):
    agent = FakeModel("Done.")
    episode = await play(mock["create_task_1"], agent, user=FakeModel(draft), tools=TOOLS)
    assert episode.score is None and fault in episode.ending.reason and not agent.requests


@pytest.mark.parametrize("marker", ["[END]", "###STOP###", "###TRANSFER###"])
async def test_consent_that_comes_with_the_stop_marker_is_acted_on(mock, marker):
    user, agent = customer("A task.", f"Yes. {marker}"), FakeModel("Shall I?", CREATE, "Done.")
    episode = await play(mock["create_task_1"], agent, user=user, tools=TOOLS)
    assert episode.messages[3].text == "Yes." and episode.ending.reason == "user_stopped"
    assert episode.score.passed and episode.rewards == [0, 0, 1]


async def test_a_user_who_insists_on_leaving_may(mock):
    earned = await score(mock["create_task_1"], "Shall I proceed?")
    assert (earned.value, earned.metrics["user_early_stops"]) == (0, 3)


async def test_the_right_state_without_a_proper_ending_scores_nothing(mock):
    agent, user = FakeModel(CREATE, "Done."), FakeModel("And then?")
    task = mock["create_task_1"]
    episode = await play(task, agent, user=user, tools=TOOLS, protocol="tau2:turns=2")
    assert (episode.score.value, episode.ending.reason, len(episode.turns)) == (0, "max_turns", 3)


async def test_faults_strike_the_agent_and_spare_the_gold_actions(mock):
    earned = await score(mock["create_task_1"], CREATE, tools=f"{TOOLS}+faults:fail=1")
    assert earned.extracted == ["DB"]


def variant(**members):
    return type("Variant", (Mock,), members)


CHECKS = ("assert_task_status", "assert_notification_status")


def lacks_description(self, user_id: str, title: str): ...


@pytest.mark.parametrize(
    ("tools", "message"),
    [
        (None, "needs the domain's tools"),
        (variant(replayable=False), "replayable = True"),
        (variant(create_task=None), "no method 'create_task'"),
        (variant(create_task=lacks_description), "gives create_task the argument 'description'"),
        (variant(load_databases=None, task_tools=CHECKS), "no method 'load_databases'"),
        (variant(task_tools=("load_databases",)), "only the task may call assert_task_status"),
        (variant(user_tools=("create_task",)), "the assistant must call create_task"),
    ],
)
async def test_unfit_tools_are_refused_before_anything_is_spent(mock, tmp_path, tools, message):
    model, tasks = FakeModel("Done."), list(mock.values())
    with pytest.raises(mt.InputError, match=message):
        await mt.aevaluate(tasks, model, user=model, tools=tools, out=tmp_path / "run.db")
    assert not model.requests


@pytest.mark.parametrize("name", ["__init__", "_find", "state", "os.system"])
async def test_a_file_can_name_only_the_methods_that_the_tools_offer(copy, name):
    start = {"initialization_actions": [{"func_name": name, "arguments": {}}]}
    task = written(copy, initial_state=start, evaluation_criteria={"actions": []})
    with pytest.raises(mt.InputError, match="they have no method"):
        await score(task)


async def test_broken_tools_give_no_score_rather_than_full_marks(mock):
    def crash(self, user_id: str, title: str):
        raise KeyError("oops")

    def vague(self, task_id: str, expected_status: str):
        return "yes"

    task = mock["create_task_1_with_env_assertions"]
    assert "doing nothing would pass" in await score(task, tools=variant(create_task=crash))
    assert "keep no state" in await score(task, tools=variant(state=lambda self: None))
    assert "Return True or False" in await score(task, tools=variant(assert_task_status=vague))


def test_splits(copy):
    with pytest.raises(mt.InputError, match="Leave split= out"):
        tau2(path=str(copy), split="train")
    splits = {"base": ["create_task_1", "update_task_1"], "train": ["update_task_1"]}
    (copy / "split_tasks.json").write_text(json.dumps(splits), "utf-8-sig")
    for split, ids in ((None, splits["base"]), ("train", splits["train"])):
        assert [task.id for task in tau2(path=str(copy), split=split)] == ids
    with pytest.raises(mt.InputError, match="Did you mean 'train'"):
        tau2(path=str(copy), split="trian")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("db.json", '{"tasks": ', "db.json does not hold one JSON object"),
        ("policy.md", "", "policy.md: The file is empty"),
        ("tasks.json", '[\n{"id": "a"}]', "line 2: .*user_scenario"),
        ("tasks.json", '[{"evaluation_criteria": {"Actions": []}}]', "unknown field `Actions`"),
    ],
)
def test_a_fault_in_a_file_is_named(copy, name, text, message):
    (copy / name).write_text(text, "utf-8")
    with pytest.raises(mt.InputError, match=message):
        tau2(path=str(copy))


def test_another_database_makes_other_tasks(copy):
    before = tau2(path=str(copy))[0]
    (copy / "db.json").write_text('{"tasks": {}, "users": {}}', "utf-8")
    assert tau2(path=str(copy))[0] != before
    with pytest.raises(mt.FatalError, match="has changed"):
        database(before, "db", None)


def test_without_a_path_it_downloads_at_the_pinned_commit(folder, mock, tmp_path, monkeypatch):
    prefix = (
        "/sierra-research/tau2-bench/a2c024725189473d2d7cea3a5cfdbcc67478e41f/data/tau2/domains/"
    )
    with official_source(monkeypatch, tmp_path, prefix, folder) as asked:
        assert list(map(case_of, tau2())) == list(map(case_of, mock.values()))
    assert len(asked) == 4


async def test_it_resumes_and_forks(mock, tmp_path):
    task, out = mock["create_task_1"], tmp_path / "run.db"
    agent = FakeModel("Which title?", CREATE, mt.ModelError("down"), "Done.", "No.")
    user = customer("A task, please.", "Important Meeting.")
    for status in ("error", "done"):
        run = await mt.aevaluate([task], agent, user=user, tools=TOOLS, out=out, progress=False)
        (episode,) = run.episodes()
        assert episode.status == status
    assert episode.score.passed and (len(agent.requests), len(user.requests)) == (4, 3)
    with forking(out, task, agent, user=user, tools=TOOLS) as fork:
        early, late = await fork(episode, 1), await fork(episode, 2)
    assert (early.score.value, late.score.value) == (0, 1)
    assert early.state != late.state == episode.state and len(episode.state) == 32


async def test_it_conforms(mock):
    def user(messages):
        return "[END]" if len(messages) > 6 else "Please go on."

    tasks = load_tasks([mock["update_task_with_history_and_env_assertions"]])
    verdicts = check_protocols(tasks, ["tau2:turns=3"], user=user, tools=TOOLS)
    assert [each.failures async for each in verdicts] == [[]]
