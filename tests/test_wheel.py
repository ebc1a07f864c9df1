"""The built wheel, in a clean environment outside the checkout."""

import json
import os
import subprocess
import sys
import sysconfig
import urllib.request
import zipfile

import pytest

from support.fakes import add_up
from support.needs import ROOT
from support.servers import chat_server

PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
CLEAN = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, env=CLEAN, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(*PIP, "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    (built,) = folder.glob("*.whl")
    return built


@pytest.fixture(scope="module")
def venv(wheel):
    run(sys.executable, "-m", "venv", "--without-pip", folder := wheel.with_name("venv"))
    install = ["install", "--no-compile", "--constraint", ROOT / "constraints.txt", wheel]
    run(*PIP, "--python", folder / "bin" / "python", *install)
    return folder


def test_it_holds_every_file_of_the_package_and_the_licence(wheel):
    files = (each for each in (ROOT / "src").rglob("*") if each.is_file() and each.suffix != ".pyc")
    wanted = {each.relative_to(ROOT / "src").as_posix() for each in files}
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    assert "manyturn/py.typed" in wanted <= names
    assert any(name.endswith("/LICENSE") for name in names)


def test_the_base_install_evaluates_a_server_and_shows_the_run_without_torch(venv, tmp_path):
    manyturn = venv / "bin" / "manyturn"
    assert not list(venv.glob("lib/*/site-packages/torch"))
    (tmp_path / "t.csv").write_text("prompt,answer\nI have 2. I get 3. How many?,5\n", "utf-8")
    with chat_server(lambda body: add_up([body["messages"][-1]["content"]])) as server:
        flags = ["--model", f"openai:m@{server.url}", "--out", "run.db", "--json"]
        report = json.loads(run(manyturn, "eval", "t.csv", *flags, cwd=tmp_path))
    assert [arm["score"] for arm in report["arms"]] == [1, 0]
    command = [manyturn, "view", "run.db", "--port", "0"]
    with subprocess.Popen(command, cwd=tmp_path, env=CLEAN, stdout=subprocess.PIPE, text=True) as p:
        try:
            with urllib.request.urlopen(p.stdout.readline().split()[-1]) as page:
                assert b"<script" in page.read()
        finally:
            p.terminate()


def test_a_built_in_recipe_trains_from_it(venv, tmp_path):
    from support.tiny_models import save_tiny_model

    # Torch is borrowed from this environment, behind the wheel's own files.
    (packages,) = venv.glob("lib/*/site-packages")
    (packages / "heavy.pth").write_text(sysconfig.get_path("purelib"), "utf-8")
    save_tiny_model(tmp_path / "tiny")
    keys = {"model": "hf:tiny", "tasks": "recall:n=2,level=easy", "steps": 1, "max_tokens": 2}
    flags = [word for key, value in keys.items() for word in ("--set", f"{key}={value}")]
    run(venv / "bin" / "manyturn", "train", "grpo", *flags, "--out", "trained", cwd=tmp_path)
    assert (tmp_path / "trained" / "model.safetensors").exists()
