"""The turns and tools of a request to Anthropic's Messages API, read into our terms."""

from collections.abc import Iterator

from manyturn.core.messages import Json, Message
from manyturn.models.http.anthropic_wire import read_blocks
from manyturn.models.http.wire import given


def read_turn(turn: dict[str, Json]) -> Iterator[tuple[Message, dict[str, Json]]]:
    """The messages that a turn makes, each with the part of the turn that it came from."""
    role, content = turn["role"], turn["content"]
    if isinstance(content, str):
        yield Message(role, content), turn
    elif role == "assistant":
        yield read_blocks(content), turn
    else:
        for block in content:
            if block["type"] == "tool_result":
                result = {"role": "tool", "tool_call_id": block["tool_use_id"]}
                result |= given(
                    content=_parts(block.get("content")), is_error=block.get("is_error")
                )
                yield Message.from_dict(result), turn | {"content": [block]}
        if (rest := [block for block in content if block["type"] != "tool_result"]) or not content:
            yield (
                Message.from_dict({"role": role, "content": _parts(rest)}),
                turn | {"content": rest},
            )


def _parts(content: Json) -> Json:
    return list(map(_part, content)) if isinstance(content, list) else content


def _part(block: dict[str, Json]) -> dict[str, Json]:
    match block:
        case {"type": "image", "source": {"media_type": kind, "data": data}} if len(block) == 2:
            return {"type": "image_url", "image_url": {"url": f"data:{kind};base64,{data}"}}
    return block


def read_tool(tool: dict[str, Json]) -> dict[str, Json]:
    if "input_schema" not in tool:  # One that Anthropic defines.
        return tool
    function = given(
        name=tool["name"], description=tool.get("description"), parameters=tool["input_schema"]
    )
    return {"type": "function", "function": function}
