from itertools import pairwise

from hypothesis import example, given
from hypothesis import strategies as st

from manyturn.models.http.sse import EventParser, whole_events

LINE = st.text(st.sampled_from("a :{}\u2028\u0085\x0b\x0c\x1c中"), max_size=8)


@given(
    st.lists(st.lists(LINE, min_size=1, max_size=3), max_size=5),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.lists(st.integers(0, 200), max_size=40),
)
def test_events_survive_any_line_ending_and_any_cuts(events, newline, cuts):
    blocks = [[": alive", "event: x", *(f"data: {line}" for line in lines)] for lines in events]
    raw = "".join(newline.join(block) + newline * 2 for block in blocks).encode()
    parser, edges = EventParser(), [0, *sorted(cuts), len(raw) + 200]
    read = [data for start, end in pairwise(edges) for data in parser.feed(raw[start:end])]
    assert [data.decode() for data in read] == ["\n".join(lines) for lines in events]
    assert parser.end() == []


def test_the_last_event_needs_no_blank_line():
    parser = EventParser()
    assert parser.feed(b"\xef\xbb\xbfdata:1\n\ndata:2") == [b"1"]
    assert parser.end() == [b"2"]


@example([b"\n", b"\r", b"x"])
@given(st.lists(st.sampled_from([b"data: ", b"data:", b"x", b"\n", b"\n\n", b"\r", b": ", b" "])))
def test_a_chunk_reads_as_its_bytes_do_one_by_one(pieces):
    raw, parser = b"data: " + b"".join(pieces) + b"\n\n", EventParser()
    singly = [data for byte in raw for data in parser.feed(bytes([byte]))]
    assert EventParser().feed(raw) == singly
    for cut in range(len(raw)):
        whole = whole_events(raw[:cut])
        if not raw[:cut].endswith(b"\n\r"):  # Perhaps half of a CRLF, whose LF is waited for.
            assert EventParser().feed(raw[:whole]) == EventParser().feed(raw[:cut])
