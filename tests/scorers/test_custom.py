import pytest

from manyturn.core.errors import InputError, ManyturnError
from manyturn.core.messages import Message
from manyturn.core.tasks import Task
from manyturn.scorers import TaskScorer

CHAT = [Message("user", "Hi"), Message("assistant", "Rome")]
IMPORTS = "import numpy as np; from manyturn.core.episodes import Score\n"


@pytest.fixture
def task_for(tmp_path):
    def write(source):
        (tmp_path / "mine.py").write_text(IMPORTS + source, encoding="utf-8")
        return Task("t", answer="Rome!", scorer=f"py:{tmp_path / 'mine.py'}:f")

    return write


@pytest.mark.parametrize(
    ("source", "value"),
    [
        ("def f(out, gold): return out + '!' == gold", 1),
        ("def f(answer, reply): return reply + '!' == answer", 1),
        ("def f(out, answer, weight=0.5): return weight * (out in answer)", 0.5),
        ("def f(out, gold=None): return gold == 'Rome!'", 1),
        ("async def f(*, messages, state): return messages[0]['content'] == state", 1),
        ("def f(**given): return given['task'].id == 't'", 1),
        ("def f(reply): return np.bool_(False)", 0),
        ("def f(reply): return np.float32(0.25)", 0.25),
        ("def f(reply): return Score(np.float32(0.5), np.arange(2))", 0.5),
        ("class f:\n async def score(self, t, m, s): return Score(m[-1].text in t.answer)", 1),
    ],
)
async def test_takes_each_kind_of_function(task_for, source, value):
    score = await TaskScorer().score(task_for(source), CHAT, "Hi")
    assert score.value == value
    assert type(score.value) is float


@pytest.mark.parametrize(
    "result",
    ["1 / 0", "float('nan')", "None", "2", "-0.1", "'1'", "Score(7)", "Score(1, object())"],
)
async def test_a_failure_is_an_error_with_its_place_and_never_a_zero(task_for, result):
    with pytest.raises(ManyturnError, match=r"mine\.py, line 2"):
        await TaskScorer().score(task_for(f"def f(reply): return {result}"), CHAT, None)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("f = 3", "not a function"),
        ("def f(a, b, c): ...", "takes 'c'"),
        ("class f:\n def score(self, *_): ...\n def check(self, task): task.meta['k']", "KeyError"),
    ],
)
def test_a_scorer_that_cannot_work_is_refused_before_the_run(task_for, source, message):
    with pytest.raises(InputError, match=message):
        TaskScorer().check(task_for(source))


def test_the_revision_follows_the_source(task_for):
    revisions = [TaskScorer().revision(task_for(f"def f(reply): return {n}")) for n in (0, 1, 0)]
    assert revisions[0] == revisions[2] != revisions[1]
    assert TaskScorer().revision(Task("t", answer="5")) == ""
