import csv
import gzip
import io
import json
from datetime import datetime
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from manyturn.core.errors import InputError
from manyturn.runs.logs import read_conversations
from manyturn.runs.logs.reading import open_logs
from manyturn.tasks.formats import json_stream
from support.logs import WEATHER, chat, talk, texts, write_lines

ODD = "a\u2028b\u0085c 你好"
TWO = [chat("Hi", ODD), chat("1 + 1?", "2")]
SAID = [["Hi", ODD], ["1 + 1?", "2"]]
LINES = "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in TWO)
ROWS = [
    ("a", "user", "Hi"),
    ("b", "user", "1 + 1?"),
    ("b", "assistant", "2"),
    ("a", "assistant", ODD),
]
AS_ROWS = [dict(zip(("conversation_id", "role", "content"), row, strict=True)) for row in ROWS]


def table(header, rows, delimiter=","):
    return "".join(delimiter.join(map(str, row)) + "\r\n" for row in [header.split(), *rows])


FORMS = {
    "lines": LINES,
    "mark and CRLF": "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
    "comment": "// of May\n" + json.dumps(TWO, indent=2),
    "typed parts": LINES.replace('"Hi"', '[{"type": "Input_Text", "text": "Hi"}]'),
    "utf-16": LINES.encode("utf-16"),
    "array": json.dumps(TWO, indent=2),
    "gzipped array": gzip.compress(json.dumps(TWO).encode()),
    "wrapped": json.dumps({"count": 2, "conversations": TWO}),
    "by id": json.dumps({"a": TWO[0]["messages"], "b": TWO[1]["messages"]}),
    "bare lists": "\n".join(json.dumps(each["messages"]) for each in TWO),
    "list of lists": json.dumps([each["messages"] for each in TWO]),
    "capitals": LINES.replace("messages", "Messages")
    .replace("role", "Role")
    .replace("user", "USER"),
    "request and response": "\n".join(
        json.dumps({"request": chat(q), "response": {"choices": [{"message": {"content": a}}]}})
        for q, a in SAID
    ),
    "prompt and response": table("Prompt Response", SAID),
    "replies beside references": table(
        "question answer model_output", [(q, 9, a) for q, a in SAID]
    ),
    "roles as types": LINES.replace('"role": "user"', '"type": "human"').replace(
        '"role": "assistant"', '"type": "ai"'
    ),
    "words beside empty content": LINES.replace('"content"', '"content": [], "text"'),
    "a batch's params": "\n".join(json.dumps({"params": each}) for each in TWO),
    "rows": table("Conversation_ID Speaker Text", ROWS),
    "rows with a title": "Export of May\n\n" + table("chat role message", ROWS, ";"),
    "rows as JSON": json.dumps(AS_ROWS),
    "rows in a wrapper": json.dumps({"messages": AS_ROWS}),
    "shuffled turns": table(
        "id turn role content",
        [
            ("a", 10, "bot", ODD),
            ("b", 1, "user", "1 + 1?"),
            ("a", 9, "user", "Hi"),
            ("b", 2, "bot", 2),
        ],
    ),
    "newest first": table(
        "session created_at role content",
        [(row[0], f"2025-01-0{9 - at} 10:00", *row[1:]) for at, row in enumerate(ROWS[::-1])],
        "\t",
    ),
    "pandas' lists": "messages\n" + "".join(f'"{each["messages"]!r}"\n' for each in TWO),
}


@pytest.mark.parametrize("form", FORMS)
def test_ordinary_forms_read_alike(tmp_path, form):
    content = FORMS[form]
    (tmp_path / "log").write_bytes(content if isinstance(content, bytes) else content.encode())
    assert texts(tmp_path / "log") == SAID


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@given(
    st.lists(st.fixed_dictionaries({"a": JSON}), max_size=4),
    st.sampled_from([None, 0, 2]),
    st.integers(1, 9),
)
def test_where_the_window_ends_makes_no_difference(records, indent, size):
    text = json.dumps(records, indent=indent)
    whole = list(json_stream.json_items(io.StringIO(text)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_stream, "_PIECE_CHARS", size)
        assert list(json_stream.json_items(io.StringIO(text))) == whole
    assert [item.value for item in whole] == records


def test_cells_keep_their_line_breaks_quotes_and_indents(tmp_path):
    said = ['    x = "a, b"\n```\n', "NA"]
    with (tmp_path / "log.csv").open("w", encoding="utf-8", newline="") as file:
        rows = [
            ["thread_id", "role", "content", "mood"],
            [1, "user", said[0], "calm"],
            [1, "ai", said[1], ""],
        ]
        csv.writer(file).writerows(rows)
    (episode,) = read_conversations(tmp_path / "log.csv")
    assert [each.text for each in episode.messages] == said
    assert (episode.task.id, episode.messages[0].extra) == ("1", {"mood": "calm"})


def test_parquet_holds_rows_of_messages_or_of_conversations(tmp_path):
    import pyarrow as arrow
    from pyarrow import parquet

    timed = [row | {"time": datetime(2025, 1, day)} for day, row in enumerate(AS_ROWS, 1)]
    parquet.write_table(arrow.Table.from_pylist([timed[at] for at in (3, 1, 2, 0)]), tmp_path / "a")
    assert texts(tmp_path / "a") == SAID
    parquet.write_table(arrow.Table.from_pylist([WEATHER]), tmp_path / "b")
    (episode,), (plain,) = map(
        read_conversations, [tmp_path / "b", write_lines(tmp_path / "c", WEATHER)]
    )
    assert episode == plain


def test_each_reply_has_its_call_and_unknown_fields_are_kept(tmp_path):
    record = WEATHER | {"plan": "pro", "reward": 0.5}
    record["messages"] = [*record["messages"][:-1], record["messages"][-1] | {"weight": 0}]
    (episode,) = read_conversations(write_lines(tmp_path / "log", record))
    assert (episode.task.id, episode.task.meta, episode.arm.model) == (
        "weather",
        {"plan": "pro"},
        "big",
    )
    assert episode.messages[1].extra == {"sent_at": "09:00"}
    assert (episode.score.value, episode.rewards) == (0.5, [0, 0, 0.5])
    calls = list(episode.calls())
    assert [(len(call.messages), call.trainable) for call in calls] == [
        (2, True),
        (4, True),
        (6, False),
    ]
    assert all(call.request["tools"] == WEATHER["tools"] for call in calls)


def test_ratings_on_another_scale_never_become_scores(tmp_path, caplog):
    path = write_lines(tmp_path / "log", chat("a", "b", score=1), chat("c", "d", score=5))
    found = [(each.score, each.task.meta) for each in read_conversations(path)]
    assert found == [(None, {"reward": 1}), (None, {"reward": 5})] and "line 2" in caplog.text


def test_a_response_continues_anthropics_prefill_and_gives_its_usage(tmp_path):
    answer = {"content": [{"type": "text", "text": "1}"}], "stop_reason": "max_tokens"}
    answer["usage"] = {"input_tokens": 7, "output_tokens": 2}
    request = chat("JSON, please", '{"a": ', system=[{"type": "text", "text": "Terse."}])
    (episode,) = read_conversations(
        write_lines(tmp_path / "log", {"request": request, "response": answer})
    )
    assert talk(episode) == [
        ("system", "Terse."),
        ("user", "JSON, please"),
        ("assistant", '{"a": 1}'),
    ]
    assert episode.turns[0].truncated and episode.turns[0].calls[0].usage.prompt_tokens == 7


def test_an_abandoned_branch_of_a_chatgpt_export_is_left(tmp_path):
    def node(parent, role, text, children=()):
        message = {"author": {"role": role}, "content": {"content_type": "text", "parts": [text]}}
        return {"parent": parent, "children": list(children), "message": message}

    mapping = {
        "root": {"parent": None, "children": ["q"], "message": None},
        "q": node("root", "user", "Why?", ["first", "second", "third"]),
        **{name: node("q", "assistant", name) for name in ("first", "second", "third")},
    }
    record = {"mapping": mapping, "current_node": "second"}
    assert texts(write_lines(tmp_path / "log", record)) == [["Why?", "second"]]
    mapping["root"]["parent"] = "second"
    with pytest.raises(InputError, match="loop"):
        texts(write_lines(tmp_path / "log", record))


def test_half_an_emoji_is_replaced(tmp_path):
    assert texts(write_lines(tmp_path / "log", chat("cut \ud83d", "😀"))) == [["cut \ufffd", "😀"]]


GOOD, LAST = (json.dumps(each) for each in (chat("a", "b"), chat("y", "z")))
PRETTY = json.dumps([chat("a", "b"), chat("m", "n"), chat("y", "z")], indent=1)
HEAD = "conversation_id,role,content\n1,user,a\n1,assistant,b\n2,user,m\n"
TAIL = "3,user,y\n3,assistant,z\n"
FAULTS = {
    "torn line": (f"{GOOD}\n{GOOD[:30]}\n{LAST}", "line 2", "Not valid JSON"),
    "torn after a bracket": (f'{GOOD}\n{{"messages": [\n{LAST}\n', "line 2", "Not valid JSON"),
    "no record": (f"{GOOD}\n42\n{LAST}", "line 2", "where a record should be"),
    "unknown shape": (f'{GOOD}\n{{"level": "info"}}\n{LAST}', "line 2", "'level'"),
    "unknown role": (
        f"{GOOD}\n{GOOD.replace('user', 'cat')}\n{LAST}",
        "line 2",
        "'cat' is not a role",
    ),
    "unknown text": (
        f"{GOOD}\n{GOOD.replace('content', 'words')}\n{LAST}",
        "line 2",
        "no `content`",
    ),
    "no messages": (f'{GOOD}\n{{"messages": []}}\n{LAST}', "line 2", "no messages"),
    "too long": (f"{GOOD}\n{json.dumps(chat(*'x' * 5001))}\n{LAST}", "line 2", "5,000 messages"),
    "too deep": (f'{GOOD}\n{{"messages": {"[" * 200_000}\n{LAST}', "line 2", "nested"),
    "in an array": (PRETTY.replace('"m"', "m"), "line 14", "Not valid JSON at line 18"),
    "in a packed array": (f"[{GOOD}, 7, {LAST}]", "line 1, record 2", "where a record should be"),
    "stray comma": (f"{HEAD}2,assistant,Yes, sure\n{TAIL}", "line 5", "column 4"),
    "short row": (f"{HEAD}2,assistant\n{TAIL}", "line 5", "ends before"),
    "blank id": (f"{HEAD.removesuffix('2,user,m' + chr(10))},user,m\n{TAIL}", "line 4", "blank"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_bad_record_is_named_and_takes_only_its_conversation_with_it(tmp_path, name):
    content, place, cause = FAULTS[name]
    (path := tmp_path / "log").write_text(content, "utf-8")
    faults = []
    with open_logs([path], on_bad=faults.append) as logs:
        read = [[m.text for m in each.messages] for file in logs.by_file() for _, each in file]
    assert read == [["a", "b"], ["y", "z"]]
    assert len(faults) == 1 and faults[0].startswith(f"{path}, {place}: ") and cause in faults[0]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no conversation"),
        (b"%PDF-1.7", "PDF"),
        (b"PK\x03\x04abc", "cut short"),
        (gzip.compress(LINES.encode())[:-6], "cut short"),
        (f"[{GOOD},".encode(), "never closed"),
        (LINES.encode() + b'{"messages": "\xff"}', "line 3: The text is damaged"),
        (b"case,role,content\n1,user,a\n2,user,b\n", "rename it to conversation_id"),
        (b"id,role,content\n1,user,a\n2,assistant,b\n", "Add a column conversation_id"),
        (b'chat,role,content\n1,user,"a\n1,assistant,b\n', "line 2: The quote"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(tmp_path, content, cause):
    (tmp_path / "log").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        texts(tmp_path / "log")


@pytest.mark.parametrize(
    "text",
    [
        table("prompt response score", [(*SAID[0], 1), (*SAID[1], 1), ("Total", "", 2)]),
        table("id prompt response score", [(7, *SAID[0], 1), (8, *SAID[1], 1), ("Sum:", "", 2, 2)]),
        table("chat role text reward", [*((*row, 1) for row in ROWS), ("TOTAL", "", "", 4)]),
    ],
)
def test_a_row_of_totals_is_no_conversation_and_spoils_no_score(tmp_path, caplog, text):
    (path := tmp_path / "log.csv").write_text(text, "utf-8")
    assert [each.score.value for each in read_conversations(path)] == [1, 1]
    assert texts(path) == SAID and "holds totals" in caplog.text


def test_a_user_may_say_total_and_a_blank_prompt_is_named(tmp_path):
    (path := tmp_path / "log.csv").write_text("prompt,response\nTotal,It is 4\n", "utf-8")
    assert texts(path) == [["Total", "It is 4"]]
    path.write_text("id,prompt,response\na,Hi,Yo\nb,,Yo\n", "utf-8")
    with pytest.raises(InputError, match=r"line 3: This row's `prompt` is blank"):
        texts(path)


def test_replies_with_only_an_id_are_scored_by_their_tasks(cli):
    write_lines("tasks.jsonl", *({"id": n, "prompt": f"Say {n}", "answer": n} for n in "ab"))
    write_lines("log.jsonl", {"id": "b", "response": "b"}, {"id": "a", "response": "c"})
    assert "--tasks" in cli("import", "log.jsonl", "--out", "run.db").err
    assert cli("import", "log.jsonl", "--tasks", "tasks.jsonl", "--out", "run.db").status == 0
    scores = {each.task.id: each.score.value for each in read_conversations(Path("run.db"))}
    assert scores == {"a": 0, "b": 1}


@pytest.mark.parametrize("wrapped", [False, True])
def test_the_items_of_the_responses_api_become_messages(tmp_path, wrapped):
    from openai.types import responses as api

    def said(text):
        part = api.ResponseOutputText(type="output_text", text=text, annotations=[])
        return api.ResponseOutputMessage(
            type="message", id="m", role="assistant", status="completed", content=[part]
        ).model_dump()

    call = api.ResponseFunctionToolCall(
        type="function_call", call_id="c1", name="weather", arguments='{"city": "Oslo"}'
    )
    thought = api.ResponseReasoningItem(
        type="reasoning", id="r", summary=[{"type": "summary_text", "text": "It is wet."}]
    )
    request = {
        "instructions": "Be brief.",
        "tools": [{"type": "function", **WEATHER["tools"][0]["function"]}],
        "input": [
            {"role": "user", "content": "Is it wet in Oslo?"},
            *(said("Let me look."), call.model_dump()),
            {"type": "function_call_output", "call_id": "c1", "output": "rain"},
        ],
    }
    response = {"model": "big", "output": [thought.model_dump(), said("Yes, it rains.")]}
    record = {"request": request, "response": response} if wrapped else request | response
    episode, plain = read_conversations(write_lines(tmp_path / "log", record, WEATHER))
    assert talk(episode) == talk(plain)[:5] and episode.arm == plain.arm
    assert episode.messages[-1].reasoning == "It is wet."
    assert next(episode.calls()).request == next(plain.calls()).request
