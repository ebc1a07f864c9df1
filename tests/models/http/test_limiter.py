import asyncio

from manyturn.models.http.limiter import Limiter


async def test_a_burst_of_refusals_halves_the_limit_once_and_successes_restore_it():
    limiter = Limiter()
    tickets = [await limiter.acquire() for _ in range(100)]
    for ticket in tickets:
        limiter.slow_down(ticket)
        limiter.release()
    assert limiter.limit == 50
    for _ in range(300):
        limiter.speed_up()
    assert limiter.limit > 100


async def test_cancelled_waiters_lose_no_place():
    limiter = Limiter()
    limiter.slow_down(await limiter.acquire())
    early, woken, last = (asyncio.create_task(limiter.acquire()) for _ in range(3))
    await asyncio.sleep(0)
    assert not any(task.done() for task in (early, woken, last))
    early.cancel()
    limiter.release()
    woken.cancel()
    await asyncio.wait_for(last, 5)
    limiter.release()
    await asyncio.wait_for(limiter.acquire(), 5)
