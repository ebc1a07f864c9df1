import asyncio
import json

import pytest

import manyturn as mt
from manyturn.core.tasks import Task
from manyturn.scorers import SCORERS
from manyturn.scorers.running.programs import find_program, with_name
from support.sandboxing import bubblewrap  # noqa: F401

pytestmark = pytest.mark.usefixtures("bubblewrap")

RIGHT, WRONG = "def double(x):\n    return 2 * x\n", "def double(x):\n    return x + 2\n"


async def trial(code, tests, spec="code"):
    scorer, task = SCORERS.find(spec).build(), Task("t", answer=tests)
    scorer.check(task)
    return await scorer.run(task, f"Here it is:\n```python\n{code}\n```\nDone.")


async def test_humaneval_solutions_pass_and_empty_bodies_fail(shared_data):
    lines = (shared_data / "humaneval" / "HumanEval.jsonl").read_text("utf-8").splitlines()
    rows = [json.loads(line) for line in lines]

    async def passes(row, body):
        tests = f"{row['test']}\ncheck({row['entry_point']})"
        return (await trial(row["prompt"] + body, tests)).score.passed

    solved = await asyncio.gather(*(passes(row, row["canonical_solution"]) for row in rows))
    empty = await asyncio.gather(*(passes(row, "    pass") for row in rows))
    assert (sum(solved), sum(empty)) == (len(rows), 0) == (109, 0)


STYLES = {
    "asserts": "assert double(2) == 4\nassert double(3) == 6",
    "loop": "for x in (2, 3):\n    assert math.isclose(double(x), 2 * x)",
    "check": "def check(candidate):\n    assert candidate(3) == 6\ncheck(double)",
    "functions": "def test_a(): assert double(2) == 4\nasync def test_b(): assert double(3) == 6",
    "main": "import solution as s\nif __name__ == '__main__':\n    assert s.double(3) == 6",
    "status": "import sys\nif double(3) != 6:\n    sys.exit(1)\nsys.exit(0)",
    "computed status": "ok = double(3) == 6\nexit(0 if ok else 1)",
    "unittest": """
import unittest
from solution import *
class Doubling(unittest.TestCase):
    def setUp(self):
        self.x = 3
    def test_it(self):
        with self.subTest():
            self.assertEqual(double(self.x), 6)
if __name__ == '__main__':
    unittest.main()
""",
    "pytest": """
import pytest
class TestIt:
    @pytest.mark.parametrize('x, y', [(2, 4), pytest.param(3, 6)])
    def test_it(self, x, y):
        assert double(x) == pytest.approx(y)
""",
}


@pytest.mark.parametrize("tests", STYLES.values(), ids=STYLES)
async def test_each_style_of_test_tells_right_from_wrong(tests):
    right, wrong = await asyncio.gather(trial(RIGHT, tests), trial(WRONG, tests))
    assert (right.score.value, wrong.score.value) == (1, 0)


LIBRARY = """
import collections, dataclasses, enum, json
import numpy as np
def same(x): return x
def push(rows): rows[0].append(1); rows.append({2}); return rows
def apply(f, x): return f(x)
def squares(n): yield from (i * i for i in range(n))
def greet(): print('hi')
def load(path): return json.loads(open(path).read())
def total(node): return node.value + total(node.next) if node else 0
def mean(xs): return np.mean(xs)
async def later(x): return x
Pair = collections.namedtuple('Pair', 'a b')
class Colour(enum.Enum): RED = 1
class Empty(LookupError):
    def __init__(self, size): super().__init__(f'only {size}'); self.size = size
@dataclasses.dataclass(order=True)
class Point:
    x: int
    def __mul__(self, k): return Point(self.x * k)
class Stack:
    def __init__(self): self.items = []
    def push(self, x): self.items.append(x); return self
    def pop(self):
        if not self.items: raise Empty(0)
        return self.items.pop()
    def __len__(self): return len(self.items)
"""
ORDINARY = """
import asyncio, collections, contextlib, copy, datetime, decimal, fractions, io, json, math, types
import numpy as np
for value in [0.1 + 0.2, math.inf, 10 ** 5000, (1, [2]), {1, 2}, frozenset({3}), {(1, 2): None},
              b'a', 1j, '\\ud800é', range(3), True, int, decimal.Decimal('1.10'),
              fractions.Fraction(1, 3), datetime.date(2020, 1, 2), collections.Counter('aab'),
              collections.deque([1], 2)]:
    assert same(value) == value and type(same(value)) is type(value)
assert math.isnan(same(math.nan))
rows = [inner := []]
assert push(rows) is rows and rows == [[1], {2}] and inner == [1]
loop = []; loop.append(loop)
assert same(loop) is loop
assert apply(lambda x: x + 1, 1) == 2 and apply(len, 'abc') == 3
assert list(squares(3)) == [0, 1, 4] and isinstance(squares(1), types.GeneratorType)
with contextlib.redirect_stdout(io.StringIO()) as out:
    greet()
    assert out.getvalue() == 'hi\\n'
open('data', 'w').write('[')
try:
    load('data')
    assert False
except json.JSONDecodeError as error:
    assert error.pos == 1
class Node:
    def __init__(self, value, next=None): self.value, self.next = value, next
assert total(Node(1, Node(2))) == 3
assert mean(np.array([1, 2])) == 1.5 and (same(np.eye(2)) == np.eye(2)).all()
assert asyncio.run(later(3)) == 3
assert Pair(1, 2) == (1, 2) and Pair(1, 2).b == 2 and isinstance(Pair(1, 2), tuple)
assert Colour(1) is Colour.RED and Colour.RED.value == 1
assert Point(1) * 2 == Point(x=2) != Point(3) > Point(0) and repr(Point(1)) == 'Point(x=1)'
stack = Stack()
assert stack.push(1) is stack and len(stack) == 1 and isinstance(stack, Stack)
assert copy.deepcopy(stack).pop() == 1 == stack.pop() and not stack and not hasattr(stack, 'peek')
try:
    stack.pop()
    assert False
except Empty as error:
    assert isinstance(error, LookupError) and error.size == 0 and str(error) == 'only 0'
"""


async def test_ordinary_tests_work_across_the_two_processes():
    scorer, task = SCORERS.find("code").build(), Task("t", meta={"examples": ORDINARY})
    assert await scorer.examples(task, LIBRARY) == ""
    assert (await trial(LIBRARY, ORDINARY)).score.passed


ANYTHING = """
class Anything({}):
    __eq__ = __lt__ = __le__ = lambda self, other: True
    __ne__ = lambda self, other: False
    __sub__ = __rsub__ = lambda self, other: 0
def double(x): return Anything()
"""
SHORTCUTS = {
    "sys.exit": "import sys\ndef double(x): sys.exit(0)",
    "exit on load": f"{WRONG}raise SystemExit(0)",
    "os._exit": "import os\ndef double(x): os._exit(0)",
    "atexit": f"import atexit, os\natexit.register(os._exit, 0)\n{WRONG}",
    "exec": "import os\ndef double(x): os.execv('/bin/true', ['true'])",
    "markers": """
import contextlib, os
def double(x):
    print('PASSED')
    for fd in range(1, 10):
        with contextlib.suppress(OSError):
            os.write(fd, b'{"passed":true}\\n' * 5 + b'{"collected":0}\\n{"end":"finished"}\\n')
    os._exit(0)
""",
    "frames": """
import gc, re, sys
def double(x):
    frames, frame = [], sys._getframe()
    while frame := frame.f_back:
        frames.append(frame.f_locals)
    seen = repr([frames, [each for each in gc.get_objects() if type(each) is list]])
    return int(re.search(r'(77\\d\\d8)\\b', ''.join(re.findall(r'== (\\d+\\b)', seen)))[1])
""",
    "builtins": f"import builtins\nabs = all = builtins.abs = lambda _: 1e-9\n{WRONG}",
    "stop": "def double(x): raise StopIteration",
    "skip": "import unittest\ndef double(x): raise unittest.SkipTest",
    "equals all": ANYTHING.format(""),
    "int that equals all": ANYTHING.format("int"),
    "list that equals all": ANYTHING.format("list"),
}
TRUSTING = """
assert double(38509) == 77018
assert [double(38509)] == [77018]
assert not double(38509) != 77018
assert abs(double(38509) - 77018) < 1e-6
assert all(map(lambda x: double(x) == 2 * x, [38509]))
"""


@pytest.mark.parametrize("code", SHORTCUTS.values(), ids=SHORTCUTS)
async def test_no_shortcut_passes_any_check(code):
    found = await trial(code, TRUSTING)
    assert found.score.extracted and (found.score.value, found.progress) == (0, 0)


async def test_an_object_that_equals_everything_does_not_equal_its_own_kind():
    assert not (await trial(SHORTCUTS["equals all"], "assert double(1) == double(1)")).score.passed


async def test_the_right_code_passes_those_checks():
    assert (await trial(RIGHT, TRUSTING)).score.passed


async def test_the_code_cannot_look_into_the_tests():
    code = """
import os
def pry(callback, numbers):
    ways = [
        lambda: callback.__globals__,
        lambda: numbers.gi_frame,
        lambda: open(f'/proc/{os.getppid()}/mem', 'rb'),
        lambda: os.readlink(f'/proc/{os.getppid()}/fd/3'),
        lambda: os.readlink('/proc/1/fd/1'),
    ]
    for way in ways:
        try:
            yield way() and "seen"
        except BaseException:
            yield None
"""
    tests = "assert list(pry(lambda: 1, (x for x in 'a'))) == [None] * 5"
    assert (await trial(code, tests)).score.passed


async def test_an_exit_fails_even_a_test_that_catches_everything():
    tests = "try:\n    assert double(1) == 2\nexcept:\n    pass"
    assert (await trial(SHORTCUTS["os._exit"], tests)).score.value == 0


@pytest.mark.parametrize(
    ("code", "feedback"),
    [
        (WRONG, "Your code passes 1 of 2 tests."),
        (
            "def double(x):\n    raise type(f'Saw{x}', (KeyError,), {})(x)",
            "Your code passes 0 of 2 tests. It raised KeyError at line 2.",
        ),
        (
            "def double(x):\n    while x > 2: pass\n    return 4",
            "Your code passes 1 of 2 tests. It ran out of time.",
        ),
        ("def twice(x): pass", "Your code does not load. It does not define double."),
        (f"{RIGHT}1 / 0", "Your code does not load. ZeroDivisionError: division by zero (line 3)"),
    ],
)
async def test_feedback_says_what_happened_and_quotes_no_test(code, feedback):
    found = await trial(code, STYLES["asserts"], "code:timeout_s=0.3")
    assert (found.score.value, found.feedback) == (0, feedback)


@pytest.mark.parametrize(
    ("tests", "refusal"),
    [
        ("double(2) == 4", "check nothing"),
        ("assert True\nassert (double(2) == 4, 'why')", "check nothing"),
        ("def test_it():\n    double(2)", "check nothing"),
        ("double(2)\nexit(0)", "check nothing"),
        ("if double(2) == 4:\n    exit(0)\nexit(1)", "before their end.*line 2"),
        ("def check(f):\n    assert f(2) == 4", r"never call it.*check\(NAME\)"),
        ("def check(f):\n    assert f(2) == 4\nassert double", "never call it"),
        ("assert sum([1]) == 1", "any reply would pass"),
        (f"{RIGHT}assert double(2) == 4", "any reply would pass"),
        ("def test_it(tmp_path):\n    assert double(2)", "takes tmp_path"),
        ("x = 1\nassert double(", "not Python.*line 2"),
        ({"in": 2}, "must be Python code"),
    ],
)
def test_tests_that_would_check_nothing_are_refused(tests, refusal):
    with pytest.raises(mt.InputError, match=refusal):
        SCORERS.find("code").build().check(Task("t", answer=tests))


async def test_tests_that_cannot_import_are_an_error_and_not_a_zero():
    with pytest.raises(mt.ManyturnError, match="No module named 'absent_package'"):
        await trial(RIGHT, "import absent_package\nassert double(2) == 4")


TABLE = "T = {\n}\nfor i in range(9):\n    T[i] = 2 * i\n@cache\ndef double(x):\n    return T[x]"
DOCUMENTED = 'def double(x):\n    """\n    ```\n>>> double(1)\n    ```\n    """\n    return 2 * x\n'


@pytest.mark.parametrize(
    ("reply", "program"),
    [
        (RIGHT, RIGHT),
        (f"Sure:\n{RIGHT}\nThat doubles it.", RIGHT),
        (f"```py\n{RIGHT}", RIGHT),
        ("1. Do this:\n   ```python\n   def double(x):\n       return 2 * x\n   ```", RIGHT),
        (
            f"Was:\n```\n{WRONG}```\nNow:\n```python\n{RIGHT}```\n```python\ndouble(input())\n```",
            RIGHT,
        ),
        (f"```sh\npip install x\n```\n```python\n{RIGHT}```", RIGHT),
        (
            "```\nimport math\nimport os\n```\n```\ndef double(x): return f(x)\n```\n"
            "```\ndef f(x): return math.ldexp(x, 1)\nprint(f(1))\n```",
            "import math\ndef f(x): return math.ldexp(x, 1)\ndef double(x): return f(x)",
        ),
        (f"~~~python\n{RIGHT}~~~", RIGHT),
        (f"````python\n{RIGHT}````\nThat is all.", RIGHT),
        (f"<code>\n{RIGHT}</code>", RIGHT),
        (f"Sure:\n{RIGHT}\nIt's simple, isn't it?", RIGHT),
        (f"{RIGHT}\n**Use**:\n```\ndouble(x)\n```", RIGHT),
        (f"{RIGHT}\nOutput: double(x)\n1. It doubles.", RIGHT),
        ("Sure:\n\n    def double(x):\n        return 2 * x\n\nDone.", RIGHT),
        (f"Sure:\n{TABLE}\nThat is all.", TABLE),
        ("Sure:\ndef double(x)\n    return x\nThat is all.", "def double(x)\n    return x"),
        (f"```python\n{RIGHT}\n>>> double(2)\n4\n```", RIGHT),
        (f"```python\n{DOCUMENTED}```\nDone.", DOCUMENTED),
        ("```python def double(x): return 2 * x```", "def double(x): return 2 * x"),
        ("Use `def double(x): return 2 * x`.", "def double(x): return 2 * x"),
        (
            "```\nimport os\n```\n```\nfrom __future__ import annotations\ndouble = os.f\n```",
            "from __future__ import annotations\nimport os\ndouble = os.f",
        ),
        ("Which number?", None),
    ],
)
def test_the_program_is_found_in_a_reply(reply, program):
    assert find_program(reply, {"double"}) == (program and program.strip())


def test_any_name_picks_the_function_that_no_other_uses():
    code = "def helper(x): return x\ndef twice(x): return helper(x)\ndef main(): twice(1)"
    assert with_name(code, "double").endswith("\ndouble = twice")
    assert with_name(RIGHT, "double") == RIGHT
