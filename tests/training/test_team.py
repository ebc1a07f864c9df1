import json
import os
import subprocess
import sys

import pytest

from manyturn.training.scaling.team import Team
from support.needs import ROOT, need
from support.servers import closed_port


@pytest.fixture(scope="module")
def seen():
    need(sys.platform == "linux", "the processes are forked, and meet on Linux's loopback")
    loopback = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(closed_port())}
    loopback |= {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(
        [sys.executable, ROOT / "tests/support/team_play.py"],
        env=os.environ | loopback,
        capture_output=True,
        text=True,
    )
    lines = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
    assert len(lines) == 2, done.stderr
    return sorted(lines, key=lambda line: line["team"])


def test_processes_deal_work_out_and_gather_it_in_the_order_of_ranks(seen):
    assert [each["team"] for each in seen] == [[0, 2, "cpu", True], [1, 2, "cpu", False]]
    for each in seen:
        assert (each["gathered"], each["from_leader"]) == (["a", "c", "b"], ["x"])


def test_sums_are_in_place_and_travel_in_buckets_of_one_type(seen):
    transposed = [[3 * (row + 4 * column) for column in range(3)] for row in range(4)]
    for each in seen:
        assert each["sums"] == [[0, 3], 2**41 + 1, *[[0, 3]] * 4, transposed]
        assert each["messages"] == [6, 1, 4, 12]


def test_a_script_can_train_twice(seen):
    assert [each["again"] for each in seen] == [[0, 1], [0, 1]]


def test_waiting_ends_with_a_death_and_not_with_time(seen):
    assert seen[0]["patience_days"] >= 365
    assert "lost touch with the others" in seen[0]["error"]


def test_alone_nothing_heavy_is_imported():
    program = (
        "import sys, manyturn.training.supply\n"
        "from manyturn.training.scaling.team import Team\n"
        "with Team.joined() as team:\n"
        "    team.sum([]), team.wait()\n"
        "    print(team.gather(team.share('ab')), {'torch', 'accelerate'} & {*sys.modules})"
    )
    one = os.environ | {"LOCAL_RANK": "0", "WORLD_SIZE": "1"}
    output = subprocess.check_output([sys.executable, "-c", program], env=one, text=True)
    assert output == "['a', 'b'] set()\n"


def test_flags_that_start_one_process_in_place_of_two_are_pointed_out(monkeypatch, caplog):
    monkeypatch.setenv("ACCELERATE_USE_CPU", "True")
    monkeypatch.setenv("MASTER_PORT", "29500")
    with Team.joined() as team:
        assert team == Team()
    assert "--multi_gpu" in caplog.text
