"""Finding out what a strategy or a simulated user would send to a model, without asking one."""

from collections.abc import Awaitable, Sequence

from manyturn.core.calls import Options, Reply
from manyturn.core.errors import InputError
from manyturn.core.messages import Message


class Interceptor:
    """A `Model` whose first request ends the work in `first_request`."""

    async def reply(self, messages: Sequence[Message], options: Options) -> Reply:
        raise _RequestError(tuple(messages), options)


class _RequestError(Exception):
    pass


async def first_request(work: Awaitable[object]) -> tuple[tuple[Message, ...], Options]:
    """The first request that the work makes of an `Interceptor`."""
    try:
        await work
    except _RequestError as request:
        return request.args[0], request.args[1]
    raise InputError("The strategy answered without asking the model. Use one such as merge.")
