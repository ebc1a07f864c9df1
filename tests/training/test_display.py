from types import SimpleNamespace

import pytest

from manyturn.training.watching import display as module
from manyturn.training.watching.display import Display, sparkline

STEP = {"score": 0.5, "reward": 0.25, "grad_norm": 2.0, "sampling_s": 40.0, "update_s": 20.0}


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def test_a_log_gets_one_line_a_step_and_says_that_it_resumes(capsys, clock):
    display = Display(100)
    with display.showing([STEP]):
        display.doing("sampling")
        clock.now = 60
        display.add(STEP | {"held_out/py:[red]\x1b[2J": 0.75})
        clock.now = 120
        display.add({"stage": 1, "unscored": 8})
    out, err = capsys.readouterr()
    assert out == ""
    assert err.splitlines() == [
        "Resuming after step 1 of 100.",
        "step 2/100: score 50.0, reward 0.250, gradient 2, held-out py:[red]\\x1b[2J 75.0, "
        "about 1 h 38 min left",
        "step 3/100: score –, stage 2, unscored 8, nothing trained, about 1 h 37 min left",
        "Trained to step 3 in 2 min. Score ▅▅ 50.0",
    ]


def test_a_terminal_gets_a_live_view_that_an_interruption_clears(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")
    display = Display(4)
    with pytest.raises(KeyboardInterrupt), display.showing([STEP | {"held_out/[b]full": 0.25}]):
        display.add(STEP | {"score": 1.0})
        display.doing("updating")
        raise KeyboardInterrupt
    err = capsys.readouterr().err
    for words in ("step 3/4, updating, about 60 s left", "▅█ 100.0", "held-out [b]full 25.0"):
        assert words in err
    assert "step 2/4:" not in err and "Trained" not in err and "\x1b[?25h" in err


def test_without_rewards_it_follows_the_loss(capsys):
    display = Display(2, rewarded=False)
    with display.showing([]):
        for loss in (4.0, 1.0):
            display.add({"loss": loss, "accuracy": 0.75, "epoch": 0.5, "grad_norm": 2.0})
    assert capsys.readouterr().err.splitlines()[1:] == [
        "step 2/2: loss 1.000, accuracy 75%, epoch 0.50, gradient 2",
        "Trained to step 2 in 0 s. Loss █▃ 1.000",
    ]


def test_an_invisible_display_prints_nothing(capsys):
    display = Display(2, visible=False)
    with display.showing([STEP]):
        display.add(STEP)
    assert capsys.readouterr() == ("", "")


def test_the_sparkline_keeps_its_scale_and_its_width():
    assert sparkline([0.50, 0.51, 0.52]) == "▅▅▅"
    assert sparkline([0.0] * 500 + [1.0] * 500) == "▁" * 16 + "█" * 16
