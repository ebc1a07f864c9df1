import os
import subprocess
import sys
from typing import Literal

import pytest

import manyturn as mt
from manyturn.core.registry import Registry
from manyturn.core.usercode import load_user_code
from support.fakes import start_cli


def window(task, *, turns: int = 5, keep: Literal["first", "last"] = "last", on: bool = False):
    return task, turns, keep, on


PARTS = Registry("protocols", {"window": window}, given=("task", "seed"))


def test_options_are_typed_and_only_what_is_asked_for_is_given():
    assert PARTS.find("window:turns=2,on=true").build(task="t", seed=1) == ("t", 2, "last", True)


@pytest.mark.parametrize(
    ("spec", "remedy"),
    [
        ("window,window", "Give each its own flag"),
        ("windw", "Did you mean 'window'"),
        ("window:turn=2", "Did you mean 'turns'"),
        ("window:task=2", "no option 'task'"),
        ("window:turns=two", "Expected int"),
        ("window:keep=frist", "Did you mean 'first'"),
        ("window:4", "turns, keep, on"),
    ],
)
def test_a_wrong_name_key_or_value_is_refused_with_the_nearest(spec, remedy):
    with pytest.raises(mt.InputError, match=remedy):
        PARTS.find(spec)


def test_a_registered_factory_is_found_by_name():
    @mt.register("protocol", "test-twice")
    def twice(seed, times=2):
        """Multiplies the seed."""
        return seed * times

    assert PARTS.find("test-twice:times=3").build(task=None, seed=2) == 6


def test_an_installed_package_adds_parts_through_entry_points(tmp_path):
    (tmp_path / "plug.py").write_text('def rhymes():\n    """Ends alike."""\n', "utf-8")
    info = tmp_path / "plug-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: plug\nVersion: 1\n", "utf-8")
    points = "[manyturn.scorers]\nrhymes = plug:rhymes\nbroken = absent:f\n"
    (info / "entry_points.txt").write_text(points, "utf-8")
    out, _ = start_cli(
        "list", "scorers", env=os.environ | {"PYTHONPATH": str(tmp_path)}
    ).communicate()
    assert "Ends alike." in out
    assert "failed to load" in out


def test_the_revision_follows_a_file_and_the_files_beside_it_that_it_imports(tmp_path):
    (tmp_path / "app.py").write_text("def f():\n    from prompts import TEXT\n", "utf-8")
    revisions = []
    for name, text in [("prompts.py", "TEXT = 1"), ("other.py", ""), ("prompts.py", "TEXT = 2")]:
        (tmp_path / name).write_text(text, "utf-8")
        revisions.append(load_user_code(f"{tmp_path}/app.py:f").revision)
    assert revisions[0] == revisions[1] != revisions[2]


@pytest.mark.parametrize(
    ("folder", "imported", "is_package"),
    [("bot", ".words", True), ("src/bot", "bot.words", True), ("bot", "bot.words", False)],
)
def test_a_file_inside_a_project_imports_its_neighbours_and_follows_their_edits(
    tmp_path, folder, imported, is_package
):
    (package := tmp_path / folder).mkdir(parents=True)
    if is_package:
        (package / "__init__.py").touch()
    source = f"from {imported} import TEXT\ndef chat(messages): return TEXT"
    (package / "main.py").write_text(source, "utf-8")
    # With -P, as under the `manyturn` program, Python leaves the working folder off its path.
    code = "import sys, manyturn as mt; m = mt.load_model(sys.argv[1]); print(m.identity)"
    command = [sys.executable, "-P", "-c", code, f"py:{folder}/main.py:chat"]
    identities = set()
    for text in ("TEXT = 'a'", "TEXT = 'bb'"):
        (package / "words.py").write_text(text, "utf-8")
        identities.add(subprocess.check_output(command, cwd=tmp_path))
    assert len(identities) == 2


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def chat(m): ...", "Did you mean 'chat'"),
        ("x = 1\ny = 1 / 0", r"ZeroDivisionError.*app.py, line 2"),
        ("def f(:", r"SyntaxError.*line 1"),
        ("raise SystemExit(4)", "SystemExit"),
    ],
)
def test_a_fault_in_the_users_file_is_one_line_that_locates_it(tmp_path, source, message):
    (tmp_path / "app.py").write_text(source, "utf-8")
    with pytest.raises(mt.InputError, match=message):
        load_user_code(f"{tmp_path}/app.py:chatt")


def test_a_registered_part_gets_a_new_revision_with_new_source():
    @mt.register("protocols", "test-edited")
    def before(task):
        return 1

    old = PARTS.find("test-edited").revision

    @mt.register("protocols", "test-edited")
    def after(task):
        return 2

    assert "" != old != PARTS.find("test-edited").revision
