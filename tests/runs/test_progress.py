from manyturn.runs.progress import Progress


def test_the_time_left_follows_turns_and_drops_those_that_will_not_be_played(monkeypatch):
    now = 0
    monkeypatch.setattr("manyturn.runs.progress.time.monotonic", lambda: now)
    progress = Progress(visible=False)
    with progress.showing(episodes=5, finished=1, turns=12):
        now = 60
        for _ in range(3):
            progress.add_turn()
        assert progress.line() == "1/5 episodes, 0 tokens, about 03:00 left"
        progress.add_episode(3, 1200, failed=True)
        assert progress.line() == "2/5 episodes, 1 in error, 1,200 tokens, about 02:00 left"
