"""Small logs, and what was read from them."""

import json
from pathlib import Path

from manyturn.runs.logs import read_conversations


def chat(*texts, **fields):
    roles = ["user", "assistant"] * len(texts)
    messages = [{"role": r, "content": text} for r, text in zip(roles, texts, strict=False)]
    return {"messages": messages, **fields}


def calling(name, arguments, call_id="c1", content=None):
    function = {"name": name, "arguments": json.dumps(arguments)}
    call = {"id": call_id, "type": "function", "function": function}
    return {"role": "assistant", "content": content, "tool_calls": [call]}


def result(text, call_id="c1"):
    return {"role": "tool", "tool_call_id": call_id, "content": text}


CITY = {"type": "object", "properties": {"city": {"type": "string"}}}
WEATHER = {
    "id": "weather",
    "model": "big",
    "tools": [{"type": "function", "function": {"name": "weather", "parameters": CITY}}],
    "messages": [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Is it wet in Oslo?", "sent_at": "09:00"},
        calling("weather", {"city": "Oslo"}, content="Let me look."),
        result("rain"),
        {"role": "assistant", "content": "Yes, it rains."},
        {"role": "user", "content": "Thanks."},
        {"role": "assistant", "content": "Any time."},
    ],
}


def write_lines(path, *records):
    path = Path(path)
    path.write_text("".join(json.dumps(record) + "\n" for record in records), "utf-8")
    return path


def talk(episode):
    """Who said what, with each call as its name and arguments."""
    return [
        (each.role, each.text, *((c.name, json.loads(c.arguments)) for c in each.tool_calls))
        for each in episode.messages
    ]


def texts(path):
    return [[each.text for each in episode.messages] for episode in read_conversations(Path(path))]
