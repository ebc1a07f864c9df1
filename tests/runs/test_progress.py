import pytest

from manyturn.runs.progress import Progress


@pytest.fixture
def play(monkeypatch):
    """Plays so many turns at a time of the clock, and gives the line."""
    clock = [0]
    monkeypatch.setattr("manyturn.runs.progress.time.monotonic", lambda: clock[0])

    def at(seconds, progress, turns=1):
        clock[0] = seconds
        for _ in range(turns):
            progress.add_turn()
        return progress.line()

    return at


def test_the_time_left_follows_turns_and_drops_those_that_will_not_be_played(play):
    progress = Progress(visible=False)
    with progress.showing(episodes=5, finished=1, turns=12):
        lines = [play(seconds, progress) for seconds in (20, 40, 60)]
        assert lines[-1] == "1/5 episodes, 0 tokens, about 03:00 left"
        progress.add_episode(3, 1200, failed=True)
        assert progress.line() == "2/5 episodes, 1 in error, 1,200 tokens, about 02:00 left"


def test_the_time_left_counts_neither_loading_nor_a_batch_that_has_begun_to_come_in(play):
    progress = Progress(visible=False)
    with progress.showing(episodes=96, finished=0, turns=6 * 32 + 1):
        early = [play(75, progress), play(75, progress, 31), play(80, progress, 32)]
        assert early == ["0/96 episodes, 0 tokens"] * 3
        assert play(85, progress).endswith("about 00:20 left")
        play(85, progress, 31)
        assert play(90, progress).endswith("about 00:15 left")
