"""`conversations.json` of a ChatGPT data export, in which each conversation is a tree."""

from collections.abc import Iterator

from msgspec.structs import replace

from manyturn.core.errors import InputError
from manyturn.core.messages import Json, Message, ToolCall
from manyturn.runs.logs.conversation import Conversation, described
from manyturn.runs.logs.fields import Fields, as_name, spelled
from manyturn.runs.logs.messages import as_text, paired, read_message

_MAPPING, _CURRENT = spelled("mapping"), spelled("current_node")
_THOUGHTS = ("thoughts", "reasoning_recap")
_TEXT_FIELDS = ("text", "result", "content", "user_profile", "user_instructions")


def fits(fields: Fields) -> bool:
    return isinstance(fields.get(_MAPPING), dict)


def read(fields: Fields) -> Iterator[Conversation]:
    """Only the branch that the user last saw: edits and regenerated replies leave others."""
    nodes = _branch(fields.take(_MAPPING), fields.take(_CURRENT))
    messages: list[Message] = []
    thoughts: list[str] = []
    for node in nodes:
        if node["content"].get("content_type") in _THOUGHTS:
            thoughts += [each.get("content") or "" for each in node["content"].get("thoughts", ())]
            continue
        message = _message(node)
        if thoughts and message.role == "assistant":
            message, thoughts = replace(message, reasoning="\n\n".join(thoughts)), []
        messages.append(message)
    slugs = ((node.get("metadata") or {}).get("model_slug") for node in nodes)
    model = next(filter(None, slugs), fields.record.get("default_model_slug"))
    yield replace(described(fields, paired(messages)), model=as_name(model))


def _branch(mapping: dict[str, Json], key: str | None) -> list[dict[str, Json]]:
    """The messages from the root to a node; without one, to the newest leaf."""
    if not key and mapping:
        parents = {node.get("parent") for node in mapping.values()}
        leaves = [name for name in reversed(mapping) if name not in parents] or list(mapping)
        key = max(leaves, key=lambda k: (mapping[k].get("message") or {}).get("create_time") or 0)
    if key and key not in mapping:
        raise InputError(f"`current_node` is {key!r}, which is not in `mapping`. Export it again.")
    branch = []
    while key in mapping:
        branch.append(mapping[key].get("message"))
        key = mapping[key].get("parent")
        if len(branch) > len(mapping):
            raise InputError("The parents of the messages form a loop. Export it again.")
    return [message for message in reversed(branch) if message and message.get("content")]


def _message(node: dict[str, Json]) -> Message:
    rest = {key: value for key, value in node.items() if key not in ("content", "author")}
    role, content = node["author"]["role"], dict(node["content"])
    kind = content.pop("content_type", "text")
    said = content.pop("parts", None) or [
        content.pop(key) for key in _TEXT_FIELDS if isinstance(content.get(key), str)
    ]
    parts = list(map(_part, filter(None, said)))
    if all(part["type"] == "text" for part in parts):
        parts = [{"type": "text", "text": "\n".join(part["text"] for part in parts)}]
    if kind == "user_editable_context":  # Custom instructions, which the user never sent.
        role = "system"
    if kind != "text" or content:
        rest["content_details"] = {"content_type": kind} | content
    (message,) = read_message(
        rest | {"role": role, "content": parts, "name": node["author"].get("name")}
    )
    if role != "assistant" or (tool := node.get("recipient")) in (None, "all"):
        return message
    call = ToolCall("", str(tool), as_text({"input": message.text}))
    return replace(message, content=None, tool_calls=(call,))


def _part(part: Json) -> dict[str, Json]:
    """Images and sound are pointers to files beside the export. Speech has its transcription."""
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if isinstance(part.get("text"), str):
        return {"type": "text", "text": part["text"]}
    return {"type": part.get("content_type", "file"), **part}
