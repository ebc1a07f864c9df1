"""Spans as OpenTelemetry's own SDK and encoder write them, in each form of the conventions."""

import json

import pytest
from google.protobuf.json_format import MessageToJson
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider

from manyturn.core.errors import InputError
from manyturn.runs.logs import read_conversations
from manyturn.runs.logs.reading import open_logs
from support.logs import WEATHER, chat, talk, texts, write_lines

MESSAGES = WEATHER["messages"]
EXPECTED = [
    ("system", "Be brief."),
    ("user", "Is it wet in Oslo?"),
    ("assistant", "Let me look.", ("weather", {"city": "Oslo"})),
    ("tool", "rain"),
    ("assistant", "Yes, it rains."),
    ("user", "Thanks."),
    ("assistant", "Any time."),
]
COMMON = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "big"}


def with_parts(message):
    if message["role"] == "tool":
        answer = {"id": message["tool_call_id"], "response": message["content"]}
        return {"role": "tool", "parts": [{"type": "tool_call_response"} | answer]}
    calls = [
        {"type": "tool_call", "id": c["id"]} | c["function"] for c in message.get("tool_calls", ())
    ]
    return {
        "role": message["role"],
        "parts": [{"type": "text", "content": message["content"]}, *calls],
    }


def current(sent, reply):
    system = [with_parts(each)["parts"][0] for each in sent if each["role"] == "system"]
    return {
        "gen_ai.system_instructions": json.dumps(system),
        "gen_ai.input.messages": json.dumps([with_parts(m) for m in sent if m["role"] != "system"]),
        "gen_ai.output.messages": json.dumps([with_parts(reply) | {"finish_reason": "stop"}]),
    }, []


def indexed(sent, reply):
    attributes = {}
    for name, messages in (("prompt", sent), ("completion", [reply])):
        for at, message in enumerate(messages):
            own = {key: value for key, value in message.items() if key != "tool_calls"}
            for call in message.get("tool_calls", ()):
                own |= {
                    f"tool_calls.0.{k}": v
                    for k, v in ({"id": call["id"]} | call["function"]).items()
                }
            attributes |= {f"gen_ai.{name}.{at}.{key}": value for key, value in own.items()}
    return attributes, []


def as_events(sent, reply):
    bodies = [(f"gen_ai.{each['role']}.message", each) for each in sent]
    bodies.append(("gen_ai.choice", {"index": 0, "finish_reason": "stop", "message": reply}))
    return {}, [(name, {"gen_ai.event.content": json.dumps(body)}) for name, body in bodies]


def oldest(sent, reply):
    return {}, [
        ("gen_ai.content.prompt", {"gen_ai.prompt": json.dumps(sent)}),
        ("gen_ai.content.completion", {"gen_ai.completion": json.dumps([reply])}),
    ]


def traced(requests):
    tracer, spans = TracerProvider(shutdown_on_exit=False).get_tracer("test"), []
    for second, (attributes, events) in enumerate(requests, 1):
        spans.append(
            tracer.start_span("chat", attributes=COMMON | attributes, start_time=second * 10**9)
        )
        for event in events:
            spans[-1].add_event(*event)
        spans[-1].end(second * 10**9 + 5 * 10**8)
    return spans[::-1]


def console(spans):
    return "\n".join(span.to_json() for span in spans)


def otlp(spans):
    return MessageToJson(encode_spans(spans))


@pytest.mark.parametrize("write", [console, otlp])
@pytest.mark.parametrize("convention", [current, indexed, as_events, oldest])
def test_the_spans_of_a_conversation_are_joined(tmp_path, convention, write):
    requests = [convention(MESSAGES[:at], MESSAGES[at]) for at in (2, 4, 6)]
    requests[2][0].update({"gen_ai.usage.input_tokens": 52, "gen_ai.usage.output_tokens": 3})
    other = chat("Hi", "Hello")["messages"]
    requests.insert(1, convention(other[:1], other[1]))
    (tmp_path / "spans").write_text(write(traced(requests)), "utf-8")
    episode, second = read_conversations(tmp_path / "spans")
    assert talk(episode) == EXPECTED and episode.messages[3].tool_call_id == "c1"
    assert talk(second) == [("user", "Hi"), ("assistant", "Hello")]
    last = episode.turns[-1].calls[0]
    assert (episode.arm.model, last.usage.prompt_tokens, last.latency_s) == ("big", 52, 0.5)


def test_an_id_joins_requests_that_trim_the_history_but_not_a_side_request(tmp_path):
    said = chat(*"abcdef")["messages"]
    title = [{"role": "system", "content": "Name this chat."}, *chat("a", "Letters")["messages"]]
    requests = [current(m[:-1], m[-1]) for m in (said[:2], title, said[2:4], said[3:])]
    named = [(attributes | {"gen_ai.conversation.id": "c7"}, []) for attributes, _ in requests]
    (tmp_path / "spans").write_text(console(traced(named)), "utf-8")
    assert texts(tmp_path / "spans") == [list("abcdef"), ["Name this chat.", "a", "Letters"]]


def test_events_that_are_log_records_find_their_span_in_another_file(tmp_path):
    def value(plain):
        if isinstance(plain, dict):
            return {
                "kvlistValue": {"values": [{"key": k, "value": value(v)} for k, v in plain.items()]}
            }
        return {"stringValue": plain}

    ids = {"traceId": "4bf9", "spanId": "00f0"}
    span = ids | {"attributes": value(COMMON)["kvlistValue"]["values"]}
    records = [
        ids | {"eventName": "gen_ai.user.message", "body": value({"content": "Hi"})},
        ids | {"eventName": "gen_ai.choice", "body": value({"message": {"content": "Hello"}})},
    ]
    traces = write_lines(tmp_path / "a", {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]})
    events = write_lines(
        tmp_path / "b", {"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}
    )
    with open_logs([traces, events]) as logs:
        (episode,) = (each for file in logs.by_file() for _, each in file)
    assert (episode.arm.model, talk(episode)) == ("big", [("user", "Hi"), ("assistant", "Hello")])
    with pytest.raises(InputError, match="CAPTURE_MESSAGE_CONTENT"):
        texts(traces)
