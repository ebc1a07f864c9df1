import asyncio
import runpy
import subprocess
import sys
import tomllib
from importlib.metadata import requires

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import manyturn as mt
from support.fakes import FakeModel, remembers, sum_tasks
from support.needs import ROOT


def test_the_public_surface_and_the_reference_are_the_committed_ones(only_built_in):
    for path, text in runpy.run_path(ROOT / "docs" / "make_reference.py")["files"]().items():
        assert text == path.read_text("utf-8"), "If the change is meant, run: make reference"


async def test_evaluate_works_inside_a_running_loop_and_awaited(tmp_path):
    blocking = mt.evaluate(sum_tasks(3), model=FakeModel(remembers), out=tmp_path / "a.db")
    awaited, _ = await asyncio.gather(
        *(mt.aevaluate(sum_tasks(3), model=FakeModel(remembers), out=tmp_path / n) for n in "bc")
    )
    assert blocking.report().to_dict() == awaited.report().to_dict()
    assert [episode.score.value for episode in awaited.episodes()] == [1] * 6


def test_a_run_can_be_extended_while_its_episodes_are_being_read(tmp_path):
    episodes = mt.evaluate(sum_tasks(150), FakeModel(remembers), out=tmp_path / "r.db").episodes()
    next(episodes)
    mt.evaluate(sum_tasks(151), FakeModel(remembers), out=tmp_path / "r.db")
    assert len(list(episodes)) == 301


def test_python_and_the_command_give_the_version_of_the_project(cli):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]
    assert mt.__version__ == cli("--version").text == version


def test_the_base_install_is_small():
    found, waiting = set(), ["manyturn"]
    while waiting:
        found.add(name := waiting.pop())
        for needed in map(Requirement, requires(name) or ()):
            if needed.marker is None or needed.marker.evaluate({"extra": ""}):
                waiting.append(canonicalize_name(needed.name))
    assert "torch" not in found and len(found) <= 25


def test_a_missing_extra_is_one_line_that_says_what_to_install(tmp_path):
    hide = "import sys; sys.modules.update(torch=None, transformers=None, huggingface_hub=None)"
    command = [sys.executable, "-c", f"{hide}; from manyturn.cli import main; main()", "demo"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "pip install -e '.[local]'" in result.stderr
