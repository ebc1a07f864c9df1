import json
from pathlib import Path

import pytest

from manyturn.data.synthesis import grounding
from manyturn.data.synthesis.chats import chat_tasks, read_entries
from manyturn.runs.reader import read_episodes
from support.fakes import write_tasks

APPS = '''
import json, re
from pathlib import Path

def log(name):
    with open("calls.txt", "a") as file:
        file.write(name + "\\n")

async def lucky(messages, seed):
    log("lucky")
    if Path("down").exists():
        raise OSError("no route")
    asked = " ".join(each["content"] for each in messages if each["role"] == "user")
    total = sum(map(int, re.findall("[0-9]+", asked)))
    return "abcdefghijklmnopqrstuvwxyz"[seed % 26] * 3 + f": {total + (seed % 5 < 2)}"

async def right(messages):
    asked = " ".join(each["content"] for each in messages if each["role"] == "user")
    return str(sum(map(int, re.findall("[0-9]+", asked))))

class Session:
    async def __call__(self, messages, seed):
        return await lucky(messages, seed)

def line(name, messages):
    """The next of the lines that the test wrote; a redraft takes the one after a bar."""
    log(name)
    prompt = messages[-1]["content"]
    turn = prompt.count("\\nUser: ") + sum(each["role"] == "assistant" for each in messages)
    drafts = json.loads(Path("script.json").read_text())[name][turn].split("|")
    hinted = re.search("Ask something|in place of|Write as the|do not mention", prompt)
    return drafts[-1 if hinted else 0]

async def user(messages):
    return line("user", messages)

async def assistant(messages):
    return line("assistant", messages)

async def judge(messages):
    log("judge")
    prompt = messages[-1]["content"]
    label = re.findall("GRADE-[0-9a-f]+", prompt)[-1]
    if Path("mumble").exists():
        return "Looks fine to me"
    return f"{label}: {'no' if 'never' in prompt else 'yes'}"
'''
HIVES = (
    "# Hives\n\nA colony of honey bees has one queen. She lays up to 2000 eggs a day in spring. "
    "Workers feed the larvae with royal jelly, and guard the entrance against wasps.\n"
)
QUESTIONS = ["How many queens does a colony have?", "How many eggs does she lay?"]
LONG_QUESTION = "Where in a small garden should a hive stand?"
ANSWERS = ["A colony has one queen.", "Up to 2000 eggs a day in spring."]


@pytest.fixture
def synth(cli, tmp_path):
    (tmp_path / "apps.py").write_text(APPS, "utf-8")
    (tmp_path / "calls.txt").touch()
    (tmp_path / "topics.txt").write_text("keeping bees\n", "utf-8")
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs" / "bees.md").write_text(HIVES, "utf-8")
    write_tasks(tmp_path / "t.jsonl", 6)

    def call(kind, source, *flags, model="assistant"):
        before = Path("calls.txt").read_text("utf-8").split()
        spec = f"py:apps.py:{model}"
        result = cli(
            "data", "synth", kind, source, "--model", spec, "--out", "s.db", *flags, "--json"
        )
        result.calls = Path("calls.txt").read_text("utf-8").split()[len(before) :]
        result.counts = json.loads(result.out or "{}")
        result.rejected = {k: n for k, n in result.counts.get("rejected", {}).items() if n}
        return result

    return call


def kept():
    return list(read_episodes(Path("s.db")))


def talk(synth, kind, user, assistant, *flags):
    Path("script.json").write_text(json.dumps({"user": user, "assistant": assistant}), "utf-8")
    source = "topics.txt" if kind == "chat" else "docs"
    common = "--user", "py:apps.py:user", "--turns", len(user), "--repeats", 1
    return synth(kind, source, *common, *flags)


@pytest.mark.parametrize("model", ["lucky", "Session,replayable=true"])
def test_only_passing_rollouts_stay_and_nothing_is_paid_for_twice(synth, model):
    first, again = (synth("rollouts", "t.jsonl", "--repeats", 12, model=model) for _ in range(2))
    assert (first.status, first.counts["kept"], list(first.rejected)) == (0, 6, ["score"])
    assert len(first.calls) == 3 * first.counts["tried"] < 3 * 6 * 12
    assert first.rejected["score"] == sum(episode.repeat for episode in kept()) > 0
    assert [(each.task.id, each.score.value) for each in kept()] == [(f"t{i}", 1) for i in range(6)]
    assert (again.calls, again.counts) == ([], first.counts | {"tokens": 0})


def test_the_run_follows_the_cap_and_the_threshold_at_no_further_cost(synth):
    def run(*flags):
        result = synth("rollouts", "t.jsonl", "--repeats", 4, *flags, model="lucky")
        assert result.counts["kept"] == len(kept())
        return result, [episode.score.value for episode in kept()]

    _, everything = run("--keep", 4, "--min-score", 0)
    assert len(everything) == 24
    passing, scores = run("--keep", 4)
    assert (passing.calls, scores) == ([], [1] * everything.count(1))
    assert passing.rejected == {"score": everything.count(0)}
    capped, _ = run("--keep", 1)
    assert len({episode.task.id for episode in kept()}) == len(kept())
    restored, scores = run("--keep", 4, "--min-score", 0)
    assert (capped.calls, restored.calls, scores) == ([], [], everything)


def test_a_conversation_is_kept_once(synth):
    result = synth("rollouts", "t.jsonl", "--keep", 2, "--repeats", 3, model="right")
    assert (len(kept()), result.rejected) == (6, {"duplicate": 12})


def test_an_outage_or_a_spent_budget_rejects_nothing_and_resumes(synth):
    flags = "rollouts", "t.jsonl", "--repeats", 12
    Path("down").touch()
    down = synth(*flags, model="lucky")
    assert (down.status, down.counts["unfinished"], down.rejected, kept()) == (3, 6, {}, [])
    Path("down").unlink()
    short = synth(*flags, "--budget-tokens", 60, model="lucky")
    assert short.status == 3 and "budget" in short.err and short.counts["unfinished"] > 0
    rest = synth(*flags, model="lucky")
    assert (rest.status, len(kept())) == (0, 6)
    assert len(short.calls) + len(rest.calls) == 3 * rest.counts["tried"]


def test_a_run_of_eval_is_not_sifted(synth, cli):
    cli("eval", "t.jsonl", "--model", "py:apps.py:lucky", "--out", "s.db")
    result = synth("rollouts", "t.jsonl", model="lucky")
    assert (result.status, result.calls, len(kept())) == (2, [], 12)
    assert "did not make" in result.err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("rollouts", "t.jsonl", "--turns", 2), "--turns is for chat"),
        (("rollouts", "t.jsonl", "--min-score", 2), "from 0 to 1"),
        (("rollouts", "t.jsonl", "--keep", 3, "--repeats", 2), "Raise --repeats"),
        (("chat", "topics.txt", "--turns", 999), "at most 200"),
        (("chat", "missing.txt"), "no such file"),
        (("chat", "t.jsonl"), "t.jsonl, line 1: There is no field or column 'topic'"),
        (("documents", "topics.txt"), "not a folder"),
    ],
)
def test_bad_input_is_refused_before_anything_is_made(synth, arguments, words):
    result = synth(*arguments)
    assert (result.status, result.calls, Path("s.db").exists()) == (2, [], False)
    assert words in result.err


def test_self_chat_redrafts_a_bad_message_and_hides_reasoning(synth):
    Path("people.csv").write_text("\ufeffName;Persona\r\nAnn;A retired baker\r\n", "utf-8")
    user = [
        'How can I help you today?|User: "Where do I put a hive?"',
        "Thanks, that was really helpful!|<think>I play the user</think>Does wind matter?",
        "Does the wind matter?|What about rain?",
    ]
    replies = ["<think>secret</think>In the sun.", "Yes.", "Tilt the roof."]
    result = talk(synth, "chat", user, replies, "--personas", "people.csv", "--system", "Be kind.")
    (episode,) = kept()
    assert [message.text for message in episode.messages] == [
        *("Be kind.", "Where do I put a hive?", "In the sun.", "Does wind matter?", "Yes."),
        *("What about rain?", "Tilt the roof."),
    ]
    assert (result.status, episode.score.metrics["user_redrafts"]) == (0, 3)
    briefs = [str(call.messages) for call in episode.calls() if call.purpose == "user"]
    assert all("retired baker" in each and "keeping bees" in each for each in briefs)
    assert not any("secret" in each or "Be kind" in each for each in briefs)
    assert [call.purpose for call in episode.calls() if call.trainable] == ["policy"] * 3


@pytest.mark.parametrize(
    ("kind", "user", "assistant", "check"),
    [
        ("chat", ["Why bees?", "I'd be happy to help!"], ["Honey."], "user"),
        ("chat", ["Why bees?", "Why  bees?"], ["Honey."], "repetition"),
        ("chat", ["Why bees?", "And wasps?"], ["Honey.", "Honey."], "repetition"),
        ("chat", ["Why bees?"], [" "], "empty"),
        ("chat", ["hives, smoke, honey, wax"], [], "user"),
        ("chat", ['A simple question could be: "Why bees?"'], [], "user"),
        ("chat", ["Why bees?", "The person: terse\n\nUser: Why wax?"], ["Honey."], "user"),
        ("chat", [f"Hello. {LONG_QUESTION}"], [LONG_QUESTION], "repetition"),
        ("documents", ["What does the passage say?"], [], "user"),
        ("documents", QUESTIONS, [ANSWERS[0], "Up to 3000 eggs a day."], "unsupported"),
        ("documents", QUESTIONS, ["Several rival monarchs fight duels."], "unsupported"),
        ("documents", [QUESTIONS[0], "What do workers feed larvae?"], ANSWERS, "standalone"),
    ],
)
def test_each_check_rejects_and_says_why(synth, kind, user, assistant, check):
    result = talk(synth, kind, user, assistant)
    assert (result.status, result.rejected, kept()) == (1, {check: 1}, [])
    assert list(result.counts["examples"]) == [check]
    assert talk(synth, kind, user, assistant).calls == []


def test_a_grounded_dialogue_holds_its_passage_and_follows_the_folder(synth):
    assert talk(synth, "documents", QUESTIONS, ANSWERS).status == 0
    (episode,) = kept()
    assert HIVES.strip() in episode.messages[0].text
    assert [each.text for each in episode.messages[1::2]] == QUESTIONS
    Path("docs/bees.md").write_text(HIVES.replace("2000", "1500"), "utf-8")
    assert talk(synth, "documents", QUESTIONS, ANSWERS).rejected == {"unsupported": 1}
    assert kept() == []


@pytest.mark.parametrize(
    ("answer", "mumbles", "rejected"),
    [
        ("Thousands daily, once winter ends.", False, {}),
        ("She never lays eggs in spring.", False, {"unsupported": 1}),
        (ANSWERS[1], True, {"no_verdict": 1}),
    ],
)
def test_a_judge_reads_meaning_where_the_rules_count_words(synth, answer, mumbles, rejected):
    if mumbles:
        Path("mumble").touch()
    questions = [QUESTIONS[0].replace("have", "hold"), QUESTIONS[1]]
    if "never" in answer:
        questions, answers = questions[1:], [answer]
    else:
        answers = [ANSWERS[0], answer]
    result = talk(synth, "documents", questions, answers, "--judge", "py:apps.py:judge")
    assert (result.rejected, len(kept())) == (rejected, 1 - len(rejected))
    assert ("Looks fine" in str(result.counts["examples"])) == mumbles
    assert talk(synth, "documents", questions, answers, "--judge", "py:apps.py:judge").calls == []


@pytest.mark.parametrize(("topics", "personas"), [("abcd", "xy"), ("abc", "wxyz"), ("a", "x")])
def test_every_topic_meets_every_persona_once_and_the_start_is_varied(topics, personas):
    met = [(each.prompt, each.meta["persona"]) for each in chat_tasks(topics, personas, 99, None)]
    assert sorted(met) == [(topic, persona) for topic in topics for persona in personas]
    start = met[: max(len(topics), len(personas))]
    assert {name for pair in start for name in pair} == {*topics, *personas}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.txt", "\ufeffbees, wasps\r\n\r\n 1.50 \r\nbees, wasps"),
        ("t.csv", 'My list\n\nid,Topic\n1,"bees, wasps"\n\n2,1.50\n'),
        ("t.jsonl", '{"topic": "bees, wasps"}\n{"topic": 1.50}\n'),
        ("t.yaml", "topics:\n  - bees, wasps\n  - 1.50\n"),
    ],
)
def test_topics_read_alike_in_every_format(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_entries(tmp_path / name, "topic") == ["bees, wasps", "1.50"]


def test_the_rules_tell_real_grounded_turns_from_others(shared_data):
    path = shared_data / "mtrag" / "reference_subset_with_human_evaluations.json"
    data = json.loads(path.read_text("utf-8"))
    texts = {each["document_id"]: each["text"] for each in data["documents"]}
    tasks = [each for each in data["tasks"] if each["Answerability"] == ["ANSWERABLE"]]

    def passes(task, source):
        passage = " ".join(texts[each["document_id"]] for each in source["contexts"])
        asked = [each["text"] for each in task["input"] if each["speaker"] == "user"]
        answer = task["targets"][0]["text"]
        invented = grounding.foreign_values(answer, passage, asked)
        return not invented and grounding.support(answer, passage, asked) >= grounding.MIN_SUPPORT

    others = tasks[len(tasks) // 2 :] + tasks[: len(tasks) // 2]
    own, swapped = sum(map(passes, tasks, tasks)), sum(map(passes, tasks, others))
    leaning = {True: [], False: []}
    for task in data["tasks"]:
        leaning[len(task["input"]) > 1].append(grounding.leans_back(task["input"][-1]["text"]))
    assert (len(tasks), own, swapped) == (59, 50, 0)
    assert [(sum(each), len(each)) for each in leaning.values()] == [(22, 68), (2, 10)]
