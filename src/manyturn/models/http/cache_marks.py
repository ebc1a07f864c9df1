"""Telling Anthropic's API which prefixes of a request later requests will share."""

from manyturn.core.messages import Json

_MARK = {"cache_control": {"type": "ephemeral"}}


def with_cache_marks(body: dict[str, Json]) -> dict[str, Json]:
    """Mark the end of the system prompt or the tools, and the end of a conversation under way.

    Writing to the cache costs extra, so a lone message, which may have no sequel, is left out.
    A request may hold only four marks, so one that has the caller's own gets no more.
    """
    turns = body["messages"]
    shared = "system" if body.get("system") else "tools"
    blocks = [block for turn in turns for block in turn["content"]]
    if _has_mark([*body.get("system", ()), *body.get("tools", ()), *blocks]):
        return body
    marked = dict(body)
    if body.get(shared):
        marked[shared] = _marking_last(body[shared])
    # A prefill comes after it, and is not sent again as it is.
    if last := max(index for index, turn in enumerate(turns) if turn["role"] == "user"):
        turn = turns[last] | {"content": _marking_last(turns[last]["content"])}
        marked["messages"] = [*turns[:last], turn, *turns[last + 1 :]]
    return marked


def _marking_last(blocks: list[dict[str, Json]]) -> list[dict[str, Json]]:
    return [*blocks[:-1], blocks[-1] | _MARK]


def _has_mark(blocks: Json) -> bool:
    """A tool's result holds blocks of its own."""
    return isinstance(blocks, list) and any(
        isinstance(block, dict) and ("cache_control" in block or _has_mark(block.get("content")))
        for block in blocks
    )
