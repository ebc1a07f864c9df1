"""The two ways to wait for several things at once. They differ in what a failure does."""

import asyncio
from collections.abc import Awaitable, Coroutine, Iterable
from typing import Any, TypeVar

from manyturn.core.errors import FatalError

T = TypeVar("T")


async def all_of(work: Iterable[Awaitable[T]]) -> list[T]:
    """Lets every call end before any failure is raised, as each is being paid for."""
    results = await asyncio.gather(*work, return_exceptions=True)
    if failures := [each for each in results if isinstance(each, BaseException)]:
        raise min(failures, key=lambda error: not isinstance(error, FatalError))
    return [each for each in results if not isinstance(each, BaseException)]


async def all_or_cancel(work: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """The first failure cancels the rest, and is raised as it is."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(each) for each in work]
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from failures.exceptions[0].__cause__
    return [task.result() for task in tasks]
