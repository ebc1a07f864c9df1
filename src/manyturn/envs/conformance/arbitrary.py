"""A policy that knows nothing of the environment, yet gets some way into most."""

import re
from collections.abc import Sequence
from random import Random

import msgspec

from manyturn.core.calls import Options, Reply
from manyturn.core.messages import Json, Message, ToolCall


class Arbitrary:
    """Says words and numbers that it has been told, and calls the tools on offer."""

    async def reply(self, messages: Sequence[Message], options: Options) -> Reply:
        rng = Random(options.seed)
        told = " ".join(message.text for message in messages if message.role != "assistant")
        words = re.findall(r"\\boxed\{[^}]+\}", told) or re.findall(r"\w+", told) or ["yes"]
        if options.tools and rng.random() < 0.5:
            tool = rng.choice(options.tools).get("function", {})
            arguments = _value({"type": "object"} | tool.get("parameters", {}), words, rng)
            text = msgspec.json.encode(arguments).decode()
            call = ToolCall(f"call-{len(messages)}", tool.get("name", ""), text)
            return Reply(Message("assistant", None, (call,)))
        numbers = [word for word in words if word.isdecimal()] or words
        said = rng.choice(rng.choice([words, words, numbers, ["I am not sure."]]))
        return Reply(Message("assistant", (options.prefill or "") + said))


def _value(schema: Json, words: Sequence[str], rng: Random) -> Json:
    """Some value that fits a JSON Schema, as far as its plain keywords go."""
    if not isinstance(schema, dict):
        return rng.choice(words)
    if schema.get("enum"):
        return rng.choice(schema["enum"])
    match schema.get("type"):
        case "object":
            properties = schema.get("properties", {})
            return {name: _value(each, words, rng) for name, each in properties.items()}
        case "array":
            return [_value(schema.get("items"), words, rng)]
        case "integer" | "number":
            return rng.randint(0, 9)
        case "boolean":
            return rng.random() < 0.5
    return rng.choice(words)
