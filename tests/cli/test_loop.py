import asyncio

import pytest

from manyturn.cli.loop import run_loop


async def library():
    return type(asyncio.get_running_loop()).__module__.partition(".")[0]


def test_uvloop_is_used_unless_the_users_code_runs():
    pytest.importorskip("uvloop")
    assert run_loop(library(), ["openai:m", "focus"]) == "uvloop"
    assert run_loop(library(), ["openai:m", ["none", "py:app.py:trim"]]) == "asyncio"
    assert run_loop(library(), ["openai:m"], trust=True) == "asyncio"
