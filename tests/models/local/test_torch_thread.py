import asyncio
import threading
import time
from contextlib import closing

import pytest

from manyturn.models.local.torch_thread import TorchThread


@pytest.fixture
def thread():
    with closing(TorchThread()) as opened:
        yield opened


async def test_jobs_share_one_other_thread_and_their_errors_reach_the_caller(thread):
    first = await thread.run(threading.get_ident)
    with pytest.raises(ZeroDivisionError):
        await thread.run(divmod, 1, 0)
    assert await thread.run(threading.get_ident) == first != threading.get_ident()


async def test_a_cancelled_caller_waits_until_its_job_has_stopped(thread):
    started, events = threading.Event(), []

    def endless():
        started.set()
        try:
            while True:
                time.sleep(0.01)
                thread.check_interrupt()
        finally:
            events.append("stopped")

    running = asyncio.create_task(thread.run(endless))
    queued = asyncio.create_task(thread.run(events.append, "ran"))
    await asyncio.to_thread(started.wait)
    for task in (queued, running):
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
    assert events == ["stopped"]
    await thread.run(thread.check_interrupt)  # The next job is not affected.
    assert events == ["stopped"]


async def test_a_download_is_abandoned_and_its_job_goes_no_further(thread):
    started, arrived, events = threading.Event(), threading.Event(), []

    def load():
        thread.download(lambda: started.set() or arrived.wait())
        events.append("loaded")

    loading = asyncio.create_task(thread.run(load))
    await asyncio.to_thread(started.wait)
    last = thread.submit(events.append, "next")
    loading.cancel()
    with pytest.raises(asyncio.CancelledError):
        await loading
    thread.close()
    arrived.set()
    last.result()
    assert events == ["next"]
    with pytest.raises(RuntimeError, match="closed"):
        await thread.run(print)
