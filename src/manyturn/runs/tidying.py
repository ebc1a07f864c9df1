"""Recorded messages as servers and trainers take them."""

from manyturn.core.episodes import Episode
from manyturn.core.messages import Json, Message, ToolCall

_MEDIA = ("image_url", "input_audio", "file")


def bare(message: Message, *, keep: str = "") -> Message:
    """Without reasoning, or the fields of a log, a provider or our own; but parts `keep` one."""
    content: str | tuple[dict[str, Json], ...] = message.text
    if isinstance(message.content, tuple):
        parts = tuple(_part(part, keep) for part in message.content)
        only_text = all(part["type"] == "text" for part in parts)
        content = Message("", parts).text if only_text else parts
    calls = tuple(ToolCall(call.id, call.name, call.arguments) for call in message.tool_calls)
    return Message(message.role, content, calls, message.tool_call_id)


def _part(part: dict[str, Json], keep: str) -> dict[str, Json]:
    kind = part["type"]
    if kind in ("text", *_MEDIA) and kind in part:
        kept = {keep: part[keep]} if kind == "input_audio" and keep in part else {}
        return {"type": kind, kind: part[kind], **kept}
    match part:
        case {"type": "image", "source": {"url": url}}:
            return {"type": "image_url", "image_url": {"url": url}}
        case {"type": "image", "source": {"media_type": media, "data": data}}:
            return {"type": "image_url", "image_url": {"url": f"data:{media};base64,{data}"}}
    return {"type": "text", "text": f"[{kind}]"}


def tools_offered(episode: Episode) -> list[dict[str, Json]]:
    """Every tool that the model was offered, in its latest definition."""
    lists = (
        call.request.get("tools") or () for call in episode.calls() if call.purpose == "policy"
    )
    return list({tool_name(tool): tool for tools in lists for tool in tools}.values())


def tool_name(tool: dict[str, Json]) -> str:
    function = tool.get("function")
    return str((function if isinstance(function, dict) else tool).get("name") or tool.get("type"))
