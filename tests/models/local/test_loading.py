import threading

from transformers.utils import logging

from manyturn.models.local.loading import quiet


def test_loads_take_turns_and_none_shows_a_progress_bar():
    had_bars, inside, bars = logging.is_progress_bar_enabled(), threading.Event(), []

    def second_load():
        with quiet():
            bars.append(logging.is_progress_bar_enabled())
            inside.set()

    logging.enable_progress_bar()
    try:
        with quiet(), quiet():  # One load may hold another.
            (thread := threading.Thread(target=second_load, daemon=True)).start()
            assert not inside.wait(0.2)
        thread.join()
        assert bars == [False] and logging.is_progress_bar_enabled()
    finally:
        if not had_bars:
            logging.disable_progress_bar()
