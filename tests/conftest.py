import gc
import os
import signal
from types import SimpleNamespace

import pytest
from hypothesis import settings

from manyturn.cli import run
from manyturn.core import registry
from support.needs import SHARED_DATA, need

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

# Each worker has a core to itself. Torch reads this as it loads, in their subprocesses too.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", "1")

# A shell's background job ignores Ctrl-C, and the processes under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True, scope="module")
def _short_collections():
    """Each full collection would search all of torch and every test, for most of a second."""
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def _own_state(tmp_path_factory):
    """Which runs a user made is noted in their home, where the tests must leave nothing."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture
def only_built_in(monkeypatch):
    """Hides the parts that other tests have registered in this process."""
    for kind, name, factory in registry.registered():
        if not str(getattr(factory, "__module__", "")).startswith("manyturn."):
            monkeypatch.delitem(registry._registered[kind], name)


@pytest.fixture
def shared_data():
    need(SHARED_DATA.is_dir(), "the public benchmark files are not in ../shared/data")
    return SHARED_DATA


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command in an empty folder, and returns its status and output."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        status = run([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err, text=" ".join(out.split()))

    return call
