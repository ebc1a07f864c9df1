"""Runs the manual. A block with a title is a file; `python` and `sh` blocks are run in order."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import openai
import pytest

from support.fakes import add_up, start_cli
from support.manual import BLOCK, PAGES
from support.needs import ROOT
from support.servers import chat_server


def runnable(page):
    blocks = BLOCK.findall(page.read_text("utf-8"))
    return [block for block in blocks if block[1] or block[0] in ("python", "sh")]


@pytest.mark.parametrize("page", list(filter(runnable, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    scripts = {"sh": "", "python": ""}
    for language, title, code in runnable(page):
        if title:
            (tmp_path / title).write_text(code, "utf-8")
        else:
            scripts[language] += code
    for command in (["sh", "-ec", scripts["sh"]], [sys.executable, "-c", scripts["python"]]):
        result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr


def test_the_steps_of_the_readme_work_with_a_stand_in_for_the_provider(tmp_path):
    readme = PAGES[0].read_text("utf-8")
    ((_, name, tasks),) = runnable(PAGES[0])
    (tmp_path / name).write_text(tasks, "utf-8")
    lines = re.findall(r"^manyturn ((?!view)\w+ .*)", readme, re.MULTILINE)
    *measuring, serve = (shlex.split(line, comments=True) for line in lines)
    assert [command[0] for command in measuring] == ["eval", "blame", "tune"]
    with chat_server(lambda body: add_up([body["messages"][-1]["content"]])) as provider:
        env = os.environ | {"OPENAI_BASE_URL": provider.url, "OPENAI_API_KEY": "stand-in"}
        for command in measuring:
            process = start_cli(*command, cwd=tmp_path, env=env)
            errors = process.communicate()[1]
            assert process.returncode == 0, errors
        with start_cli(*serve, "--port", 0, env=env) as proxy:
            try:
                client = openai.OpenAI(base_url=proxy.stdout.readline().split()[-1], api_key="-")
                said = [
                    "How many pets do I have?",
                    "None.",
                    "I have 2 cats.",
                    "Two.",
                    "I have 1 dog.",
                ]
                roles = ["user", "assistant"] * 2 + ["user"]
                messages = [{"role": r, "content": c} for r, c in zip(roles, said, strict=True)]
                reply = client.chat.completions.create(model="gpt-4o-mini", messages=messages)
                assert reply.choices[0].message.content == "The answer is 3."
            finally:
                proxy.terminate()


@pytest.mark.real_model
def test_the_training_guide_leads_from_a_csv_file_to_a_served_model(cli, tmp_path):
    page = ROOT / "docs" / "guide-train.md"
    ((_, name, code),) = runnable(page)
    (tmp_path / name).write_text(code, "utf-8")
    (tmp_path / "examples").mkdir()
    rows = (ROOT / "examples" / "orders.csv").read_text("utf-8").splitlines(keepends=True)
    (tmp_path / "examples" / "orders.csv").write_text("".join(rows[:6]), "utf-8")
    text = page.read_text("utf-8").replace("\\\n", "")
    shard, train, serve = map(shlex.split, re.findall(r"^manyturn (.+)", text, re.MULTILINE))
    assert "Kept: 5 of 5" in cli(*shard).text
    trained = cli(*train)
    assert trained.status == 0 and "after training" in trained.text, trained.err
    with start_cli(*serve, "--port", 0, cwd=tmp_path) as proxy:
        try:
            command = [sys.executable, name, proxy.stdout.readline().split()[-1]]
            assert subprocess.check_output(command, text=True).strip()
        finally:
            proxy.terminate()
