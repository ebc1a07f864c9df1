import os
from types import SimpleNamespace

from manyturn.models.local import threads
from manyturn.models.local.threads import Throttle, spin_briefly


def test_the_users_own_wait_policy_is_left_alone(monkeypatch):
    monkeypatch.setattr(os, "environ", {"OMP_WAIT_POLICY": "ACTIVE"})
    spin_briefly()
    assert os.environ == {"OMP_WAIT_POLICY": "ACTIVE"}


def test_threads_follow_the_free_cores_and_are_given_back(monkeypatch, tmp_path):
    clock, chosen = SimpleNamespace(now=0, own=0, idle=1), []
    times = SimpleNamespace(monotonic=lambda: clock.now, process_time=lambda: clock.own)
    monkeypatch.setattr(threads, "time", times)
    monkeypatch.setattr(threads, "_CPU_TIMES", stat := tmp_path / "stat")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)

    def spend_a_second(own, idle):
        clock.now, clock.own, clock.idle = clock.now + 1, clock.own + own, clock.idle + idle
        ticks = int(clock.idle * os.sysconf("SC_CLK_TCK") / 8)
        stat.write_text("\n".join(f"cpu{core} 9 9 9 {ticks} 0" for core in range(16)), "utf-8")

    spend_a_second(0, 0)
    throttle = Throttle(4, chosen.append)
    for own, idle in [(4, 4), (2.2, 0), (0.3, 0), (1, 2), (3, 5), (1, 0)]:
        spend_a_second(own, idle)
        throttle.adjust()
    throttle.restore()
    assert chosen == [2, 1, 3, 4, 1, 4]
