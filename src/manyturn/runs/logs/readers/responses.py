"""OpenAI's Responses API, whose items are messages, calls, results and reasoning in one list."""

from collections.abc import Iterable

from manyturn.core.messages import Json

_KINDS = ("message", "function_call", "function_call_output", "reasoning")


def as_chat(record: dict[str, Json]) -> dict[str, Json]:
    """The record with `messages` in place of `input` and `output`, if they hold such items."""
    request, response = _inside(record, "request"), _inside(record, "response")
    sent, output = request.get("input"), response.get("output")
    if not (sent and (_are_items(sent) or _are_items(output))):
        return record
    items = [*_listed(sent, "user"), *_listed(output, "assistant")]
    chat = {"model": response.get("model")} | record | request
    chat |= {"system": chat.get("instructions"), "messages": _messages(items)}
    if response is not record:
        chat["response"] = {key: value for key, value in response.items() if key != "output"}
    read = ("request", "body", "instructions", "input", "output")
    return {key: value for key, value in chat.items() if key not in read}


def _inside(record: dict[str, Json], name: str) -> dict[str, Json]:
    """A batch puts each in a `body`."""
    for key in (name, "body"):
        if isinstance(inner := record.get(key), dict):
            record = inner
    return record


def _are_items(value: Json) -> bool:
    return isinstance(value, list) and any(
        isinstance(each, dict) and each.get("type") in _KINDS for each in value
    )


def _listed(value: Json, role: str) -> list[Json]:
    return [{"role": role, "content": value}] if isinstance(value, str) else list(value or ())


def _messages(items: Iterable[dict[str, Json]]) -> list[dict[str, Json]]:
    """Reasoning, and the steps of tools that the server runs, go with the reply that follows."""
    messages: list[dict[str, Json]] = []
    before: dict[str, Json] = {}
    for item in items:
        match item.get("type", "message"):
            case "message":
                messages.append({key: value for key, value in item.items() if key != "type"})
            case "function_call":
                if not messages or messages[-1].get("role") != "assistant":
                    messages.append({"role": "assistant", "content": None})
                call = {"id": item["call_id"], "name": item["name"], "arguments": item["arguments"]}
                messages[-1].setdefault("tool_calls", []).append(call)
            case "function_call_output":
                result = {"tool_call_id": item["call_id"], "content": item["output"]}
                messages.append({"role": "tool"} | result)
            case "reasoning":
                texts = [each["text"] for each in item.get("content") or item.get("summary") or ()]
                if thoughts := "\n\n".join(filter(None, [before.get("reasoning"), *texts])):
                    before["reasoning"] = thoughts
                continue
            case _:
                before.setdefault("other_items", []).append(item)
                continue
        if messages[-1].get("role") == "assistant":
            messages[-1], before = messages[-1] | before, {}
    return messages
