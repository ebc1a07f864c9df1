"""Playing the tasks of bfcl and tau2 against scripts."""

import contextlib
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import manyturn as mt
from manyturn.context.resources import Resources
from manyturn.envs.catalogue import PROTOCOLS
from manyturn.envs.making import make_env
from manyturn.envs.toolset import Toolset
from manyturn.runs.budget import Budget
from manyturn.runs.named_models import name_model
from manyturn.runs.plan import make_plan
from manyturn.runs.player import Job, Player
from manyturn.runs.store import open_store
from manyturn.runs.taskset import load_tasks
from manyturn.scorers import TaskScorer
from manyturn.suites import sources


async def play(task, model, *, user=None, tools=None, protocol=None):
    part = PROTOCOLS.find(protocol or task.protocol)
    env = make_env(part, task, 0, TaskScorer(), user=user, tools=Toolset(tools))
    return await mt.rollout(model, env, mt.Options(seed=0))


@contextlib.contextmanager
def forking(out, task, model, *, user=None, tools=None):
    """A function that plays a stored episode again from one of its turns."""
    plan = make_plan(
        *(load_tasks([task]), [name_model(model)], (), (), mt.Options(seed=0), 1, Resources()),
        user=user and name_model(user),
        tools=Toolset(tools),
    )
    job = Job.planned(plan, task, plan.arms[0], 0)
    with open_store(out) as store:
        player = Player(plan, store, Budget(None))
        yield lambda parent, turn: player.play(job.fork(parent, turn, 1))


@contextlib.contextmanager
def official_source(monkeypatch, cache, prefix, folder):
    """A local server stands in for the source, with the files of `folder` under `prefix`."""
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def translate_path(self, path):
            asked.append(path)
            return str(folder / path.removeprefix(prefix).lstrip("/"))

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(sources, "ORIGIN", f"http://127.0.0.1:{server.server_port}")
        try:
            yield asked
        finally:
            server.shutdown()
