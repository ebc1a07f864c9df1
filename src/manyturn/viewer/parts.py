"""A message as the page shows it. A file is an image or audio only if its own bytes say so."""

from base64 import b64encode

from manyturn.core import media
from manyturn.core.errors import InputError
from manyturn.core.messages import TRANSCRIPT, Json, Message

_AUDIO_TYPES = {"mp3": "mpeg"}


def shown_message(message: Message) -> dict[str, Json]:
    content = message.content
    parts = [{"text": content}] if isinstance(content, str) else _parts(content or ())
    optional = {
        "reasoning": message.reasoning,
        "calls": [
            {"id": call.id, "name": call.name, "arguments": call.arguments}
            for call in message.tool_calls
        ],
        "answers": message.tool_call_id,
    }
    return {"role": message.role, "parts": parts} | {k: v for k, v in optional.items() if v}


def _parts(content: tuple[dict[str, Json], ...]) -> list[dict[str, str]]:
    """The words of a recording follow it."""
    parts = []
    for part in content:
        parts.append(_part(part))
        if media.kind_of(part) == "audio" and isinstance(part.get(TRANSCRIPT), str):
            parts.append({"text": part[TRANSCRIPT]})
    return parts


def _part(part: dict[str, Json]) -> dict[str, str]:
    if part.get("type") == "text":
        return {"text": str(part.get("text", ""))}
    if (kind := media.kind_of(part)) is None:
        return {"note": f"A part of type {str(part.get('type'))[:40]}, which is not shown."}
    if not media.holds_data(part):
        return {"note": f"This {kind} is not in the run, and nothing is fetched.{_address(part)}"}
    try:
        data = media.data_of(part)
    except InputError as error:
        return {"note": f"Not shown. {error}"}
    name = media.check_image(data) if kind == "image" else media.check_audio(data)
    return {kind: f"data:{kind}/{_AUDIO_TYPES.get(name, name)};base64,{b64encode(data).decode()}"}


def _address(part: dict[str, Json]) -> str:
    match part:
        case {"image_url": {"url": str(url)} | str(url)} | {"source": {"url": str(url)}}:
            return f" Its address: {url[:300]}"
    return ""
