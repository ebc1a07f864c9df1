"""Strategies of each shape that the proxy must serve. Tests name them by `py:` specs."""

from types import SimpleNamespace

from msgspec.structs import replace

import manyturn as mt


def _strategy(function):
    def build(inner):
        return SimpleNamespace(reply=lambda messages, options: function(inner, messages, options))

    return build


async def _helper(model):
    return await model.reply([mt.Message("user", "help")], mt.Options(purpose="helper"))


async def _tell(options, message):
    if options.on_piece:
        await options.on_piece(message.to_dict())


@_strategy
async def drops_opening(inner, messages, options):
    """Drops the first exchange, and rewrites the second request."""
    lead = int(messages[0].role == "system")
    system, (_, _, second, *rest) = messages[:lead], messages[lead:]
    return await inner.reply([*system, mt.Message("user", second.text.upper()), *rest], options)


@_strategy
async def asks_helper(inner, messages, options):
    note = await _helper(inner)
    reply = await inner.reply([mt.Message("user", note.message.text)], options)
    return replace(reply, calls=note.calls + reply.calls)


def asks_another(inner, model: str):
    async def reply(messages, options):
        note, answer = await _helper(mt.load_model(model)), await inner.reply(messages, options)
        return replace(answer, calls=note.calls + answer.calls)

    return SimpleNamespace(reply=reply)


@_strategy
async def keeps_first_draft(inner, messages, options):
    first = await inner.reply(messages, replace(options, on_piece=None, logprobs=2))
    second = await inner.reply(messages, replace(options, on_piece=None, max_tokens=7))
    await _tell(options, first.message)
    return replace(first, calls=first.calls + second.calls)


@_strategy
async def shouts(inner, messages, options):
    draft = await inner.reply(messages, replace(options, on_piece=None))
    await _tell(options, loud := replace(draft.message, content=draft.message.text.upper()))
    return replace(draft, message=loud)


def routes(model: str):
    return mt.load_model(model)


@_strategy
async def raises(inner, messages, options):
    raise KeyError("private\r\ntext")


@_strategy
async def raises_afterwards(inner, messages, options):
    await inner.reply(messages, options)
    raise KeyError("late")


@_strategy
async def raises_midway(inner, messages, options):
    await options.on_piece({"content": "half"})
    raise KeyError("late")


@_strategy
async def returns_nothing(inner, messages, options):
    return None


@_strategy
async def sends_nonsense(inner, messages, options):
    return await inner.reply([{"role": "user"}], options)
