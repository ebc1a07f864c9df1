"""A Ray node that listens on loopback, calls no other address, and ends with its parent.

`ray.init` and `ray start` cannot make one. Even with the dashboard and usage statistics off, they
run an API server that asks the metadata addresses of three clouds which one it is in.
"""

import argparse
import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from typing import Any

from manyturn.core.errors import FatalError

LOOPBACK = "127.0.0.1"

_VARIABLES = {
    # Its meaning is "this machine only": Ray then does not find its address by a route to 8.8.8.8.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
}
_SYSTEM = {"enable_metrics_collection": False, "task_events_report_interval_ms": 0}
_OBJECT_STORE_BYTES = 512 * 2**20
_STOP_S = 15


class Node:
    """The head of a new cluster, or with `join`, one more node of it. `wrapper` runs it."""

    def __init__(
        self, *, join: str | None = None, cpus: int | None = None, wrapper: Sequence[str] = ()
    ) -> None:
        command = [*wrapper, sys.executable, "-P", "-m", __name__]
        command += ["--join", join] if join else []
        command += [] if cpus is None else ["--cpus", str(cpus)]
        variables = os.environ | _VARIABLES
        variables.pop("RAY_REDIS_ADDRESS", None)
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115  `close` closes it.
        self.process = subprocess.Popen(
            command,
            env=variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            start_new_session=True,  # Ctrl-C is for the driver, which has work to save first.
        )

    def address(self) -> str:
        """Wait until it has started, and return the address of its cluster. Call it once."""
        assert self.process.stdout is not None
        if line := self.process.stdout.readline().decode().strip():
            return line
        self._errors.seek(0)
        said = self._errors.read().decode(errors="replace").strip().rpartition("\n")[2]
        raise FatalError(f"Ray did not start ({said or 'it gave no reason'}). Run without --ray.")

    def close(self) -> None:
        assert self.process.stdin is not None and self.process.stdout is not None
        self.process.stdin.close()
        try:
            self.process.wait(_STOP_S)
        except subprocess.TimeoutExpired:
            self.process.kill()  # Ray's processes share its fate.
            self.process.wait()
        self.process.stdout.close()
        self._errors.close()


def _start(join: str | None, cpus: int | None, folder: str) -> Any:
    from ray._private import node, parameter

    class WithoutApiServer(node.Node):  # type: ignore[misc]
        def start_api_server(self, **_: object) -> None:
            pass

    if not hasattr(node.Node, "start_api_server"):
        raise SystemExit("this version of Ray cannot be kept to loopback")
    settings = parameter.RayParams(
        node_ip_address=LOOPBACK,
        gcs_address=join,
        num_cpus=cpus,
        resources={"TPU": 0},  # The kind of a TPU is learnt from a metadata address.
        object_store_memory=_OBJECT_STORE_BYTES,
        temp_dir=folder,
        min_worker_port=0,
        max_worker_port=0,
        node_manager_port=0,
        include_dashboard=False,
        include_log_monitor=False,
        no_monitor=True,
        _system_config=None if join else _SYSTEM,
    )
    return WithoutApiServer(settings, head=not join, shutdown_at_exit=False)


def _main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--join")
    parser.add_argument("--cpus", type=int)
    given = parser.parse_args()
    report = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)
    with contextlib.ExitStack() as stack:
        # Ray's sockets lie in it, and their paths may have about a hundred characters.
        folder = tempfile.mkdtemp(prefix="manyturn-", dir=None if os.name == "nt" else "/tmp")
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        node = _start(given.join, given.cpus, folder)
        stack.callback(node.kill_all_processes, check_alive=False, allow_graceful=True)
        print(node.gcs_address, file=report, flush=True)
        sys.stdin.buffer.read()  # It ends when the parent closes it, or dies.


if __name__ == "__main__":
    _main()
