"""Valid input of each kind, for the fuzzer to damage."""

import json

from support.logs import WEATHER, calling, chat

TASKS = [
    {"id": "a", "prompt": "Add 1. Add 2.", "shards": ["Add 1.", "Add 2."], "answer": 3}
    | {"system": "Be brief.", "cluster": "c", "meta": {"k": [1]}, "temperature": 0.5}
    | {"decoys": [{"text": "Add 5.", "answer": 6, "replaces": 2, "undo": "No."}]},
    {"question": "Which?", "choices": ["red", "blue"], "target": "red", "scorer": "choice"},
    {"prompt": "Fill it.", "answer": {"a": [1, "b"]}, "scorer": "json", "protocol": "full"},
    {"prompt": "Name them.", "answer": ["a", "b"], "scorer": "set:partial=true"},
    {"prompt": "Say it.", "answer": "a+(b|c)", "scorer": "regex"},
    {"turns": [{"user": "Hi", "assistant": "Yes"}, {"user": "So?", "answer": "b", "metric": "m"}]},
    chat("1 + 1?", "2", "And 3?", answer="5"),
]
TASK_TEXTS = [
    ("csv", 'id,prompt,shard_1,shard_2,answer,choices\na,"One, two.",One,"t""wo",red,red|blue\n'),
    ("csv", "sep=;\nTitle\n\nQuestion;Expected;meta.k\nHow much?;1.234,5;{'a': 1}\nTotal;3;\n"),
    ("tsv", 'shards\tanswer\tturns\n["a", "b"]\t50%\t\n'),
    ("yaml", "tasks:\n- &t {prompt: 'a', answer: 2001-02-03}\n- <<: *t\n  prompt: |\n    b\n"),
    (
        "yaml",
        '- id: 0x1f\n  turns:\n    - user: "a\\n"\n      answer: 1_0.5\n---\nprompt: x\nanswer: y',
    ),
]

_USE = {"type": "tool_use", "id": "t", "name": "f", "input": {"a": 1}}
_THOUGHT = {"type": "thinking", "thinking": "Hm.", "signature": "s"}
_RESULT = {"type": "tool_result", "tool_use_id": "t", "content": [{"type": "text", "text": "r"}]}
_ASKED, _SAID = chat("Hi", "Yes")["messages"]
_USAGE = {"prompt_tokens": 3, "completion_tokens": 2, "cost": 0.1}
_USAGE |= {"prompt_tokens_details": {"cached_tokens": 1}}
_TOKEN = {"token": "a", "logprob": -0.1}
_LOGPROBS = {"content": [_TOKEN | {"top_logprobs": [_TOKEN]}]}
COMPLETION = {
    "model": "m",
    "choices": [
        {"message": calling("f", {"a": 1}), "finish_reason": "stop", "logprobs": _LOGPROBS}
    ],
    "usage": _USAGE,
}
MESSAGE = {"type": "message", "role": "assistant", "stop_reason": "end_turn"}
MESSAGE |= {"content": [_THOUGHT, {"type": "text", "text": "a"}, _USE]}
MESSAGE |= {"usage": {"input_tokens": 3, "output_tokens": 2, "cache_read_input_tokens": 1}}


def _node(parent, child, role):
    message = {"author": {"role": role}, "content": {"content_type": "text", "parts": ["a"]}}
    return {"parent": parent, "children": [child], "message": message | {"create_time": 1.5}}


_PARTS = [{"role": "user", "parts": [{"type": "text", "content": "Hi"}]}]
_ATTRIBUTES = {
    "gen_ai.request.model": "m",
    "gen_ai.usage.input_tokens": 3,
    "gen_ai.usage.output_tokens": 3,
    "gen_ai.input.messages": _PARTS,
    "gen_ai.output.messages": [{"role": "assistant", "parts": [_USE | {"type": "tool_call"}]}],
}
_INDEXED = {"prompt.0.role": "user", "prompt.0.content": "Hi", "completion.0.content": "Yes"}
_SPAN = {"traceId": "ab", "spanId": "cd", "startTimeUnixNano": "1", "endTimeUnixNano": "9"}
_SPAN["attributes"] = [
    {"key": f"gen_ai.{k}", "value": {"stringValue": v}} for k, v in _INDEXED.items()
]
_SPAN["attributes"] += [{"key": "gen_ai.usage.input_tokens", "value": {"intValue": "3"}}]
_CALLED = [
    {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "c", "output": "r"},
]
LOGS = [
    WEATHER | {"score": 1, "temperature": 0.5},
    {"request": chat("Hi", model="m"), "response": COMPLETION, "latency_ms": 5},
    {"request": chat("Hi", system="s", max_tokens=5), "response": MESSAGE},
    {"system": "s", "messages": [_ASKED, MESSAGE, {"role": "user", "content": [_RESULT]}, _SAID]},
    {"conversations": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Yes"}]},
    {"id": "g", "current_node": "b", "title": "t"}
    | {"mapping": {"a": _node(None, "b", "user"), "b": _node("a", None, "assistant")}},
    {"task_id": 1, "trial": 0, "reward": 1.0, "info": {"task": {}}, "traj": WEATHER["messages"]},
    {"conv_id": "c", "conv_type": "sharded", "task_id": "t", "score": 1}
    | {"trace": [_ASKED, {"role": "log", "content": {"type": "answer-evaluation"}}, _SAID]},
    [
        each | {"conversation_id": 1, "timestamp": "2025-01-02T03:04:05Z"}
        for each in (_ASKED, _SAID)
    ],
    {"name": "chat", "context": {"trace_id": "0xab", "span_id": "0xcd"}, "attributes": _ATTRIBUTES}
    | {"start_time": "2025-01-02T03:04:05Z", "end_time": "2025-01-02T03:04:06Z"},
    {"resourceSpans": [{"scopeSpans": [{"spans": [_SPAN]}]}]},
    {"input": [_ASKED, *_CALLED], "output": [_SAID | {"type": "message"}], "model": "m"},
    {"prompt": "Hi", "response": "Yes", "rating": 0.5},
]
LOG_TEXTS = [
    ("csv", 'conversation_id,turn,role,content,score\n1,1,user,"a, b",\n1,2,assistant,c,0.5\n'),
    ("tsv", f"id\tmessages\nx\t{json.dumps([_ASKED, _SAID])}\n"),
]


def _chunk(delta, **more):
    return {"id": "c", "choices": [{"index": 0, "delta": delta, **more}]}


def _block(index, block, **delta):
    start = {"type": "content_block_start", "index": index, "content_block": block}
    return [start, {"type": "content_block_delta", "index": index, "delta": delta}]


EVENTS = {
    "openai": [
        _chunk({"role": "assistant", "reasoning_content": "Hm."}),
        _chunk({"content": "a"}),
        _chunk({"content": "b"}, logprobs=_LOGPROBS, token_ids=[5]),
        _chunk({"tool_calls": [{"index": 0, "id": "c", "function": {"name": "f"}}]}),
        _chunk({"tool_calls": [{"index": 0, "function": {"arguments": "{}"}}]}),
        _chunk({}, finish_reason="tool_calls") | {"usage": _USAGE},
    ],
    "anthropic": [
        {"type": "message_start", "message": MESSAGE | {"content": []}},
        *_block(0, _THOUGHT, type="thinking_delta", thinking="m"),
        *_block(1, {"type": "text", "text": ""}, type="text_delta", text="a"),
        *_block(2, _USE, type="input_json_delta", partial_json='{"a": 1}'),
        {
            "type": "message_delta",
            "delta": {"stop_reason": "tool_use"},
            "usage": {"output_tokens": 4},
        },
        {"type": "message_stop"},
    ],
}

CALL = {"name": "weather", "arguments": {"city": "Oslo", "days": [1, 2.5]}}
CALL_FORMS = ["So. <tool_call>\n%s\n</tool_call>", "[TOOL_CALLS][%s]", "<|python_tag|>%s;", "%s"]
CALL_TEXTS = [
    '[TOOL_CALLS]weather[CALL_ID]a1[ARGS]{"city": "Oslo"}',
    "<tool_call><function=weather>\n<parameter=city>\nOslo\n</parameter></function></tool_call>",
    "<tool_call>```json\n{'name': 'weather', 'parameters': {'city': 'Oslo'}}\n```",
    "Calls: [weather(city='Oslo', days=[1, -2.5], more={'a': (1,)}), a.b()]",
]
VERDICTS = [
    "It is fine. Verdict x7: 7/10",
    "<think>Verdict x7: 2</think>**Verdict x7:** yes",
    '```json\n{"reason": "Good.", "score": 8.5}\n```',
    "Verdict x7: A, not B or tie",
    "Rating: [[4]] out of 10.",
    "true",
]
