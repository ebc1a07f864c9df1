import contextlib
import gzip
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import manyturn as mt
from manyturn.tasks.formats.cues import cue_items
from manyturn.tasks.formats.values import FormatError

TALK = [
    ("Ann Lee", 0.0, 2.1, "I need to move my booking"),
    ("Sam", 2.7, 7.0, "It is at 10:30, for R&D"),
    ("Ann Lee", 6.6, 8.4, "No, the other one"),
    ("Sam", 9.2, 12.0, "Which day?"),
]


def cues(template, talk=TALK, mark="."):
    def clock(seconds):
        return f"00:00:{seconds:06.3f}".replace(".", mark)

    return "\n\n".join(
        template.format(n=n, times=f"{clock(a)} --> {clock(b)}", who=who, text=text)
        for n, (who, a, b, text) in enumerate(talk, 1)
    )


SEGMENTS = [{"speaker": who, "start": a, "end": b, "text": text} for who, a, b, text in TALK]
FILES = {
    "voices.vtt": "WEBVTT - a call\n\nNOTE\nchecked\n\n"
    + cues("id/{n}-0\n{times} align:start\n<v.loud {who}><i>{text}</i></v>").replace("&", "&amp;"),
    "labels.vtt": "WEBVTT\n\n" + cues("{n}\n{times}\n{who}: {text}").replace("00:00:", "00:"),
    "brackets.srt": cues("{n}\n{times}\n[{who}]: {text}", mark=","),
    "tight.txt": cues("{n}\n{times}\n- {who}:\n{text}", mark=",").replace("\n\n", "\n"),
    "names.csv": "speaker,start,end,text\n" + "\n".join('{},{},{},"{}"'.format(*x) for x in TALK),
    "list.json": json.dumps([each | {"words": [each]} for each in SEGMENTS]),
    "whisperx.json": json.dumps(
        {"segments": SEGMENTS, "word_segments": SEGMENTS, "language": "en"}
    ),
}


def imported(cli, *arguments):
    done = cli("import", *arguments, "--out", "run.db")
    assert done.status == 0, done.err
    run = mt.open_run("run.db")
    return list(run.episodes()), run.report().to_dict()["arms"][0]["metrics"]


@pytest.mark.parametrize("name", FILES)
def test_a_transcript_with_names_gives_its_words_roles_and_times(cli, tmp_path, name):
    (tmp_path / name).write_text(FILES[name], "utf-8-sig", newline="\r\n")
    (episode,), figures = imported(cli, name, "--assistant", "sam")
    assert [each.role for each in episode.messages] == ["user", "assistant"] * 2
    found = [(*map(m.extra.get, ("speaker", "start_s", "end_s")), m.text) for m in episode.messages]
    assert found == TALK
    assert figures["response_latency_s"] == pytest.approx(0.7)
    assert figures["time_to_stop_s"] == pytest.approx(0.4)


def test_rttm_holds_several_calls(cli, tmp_path):
    lines = [
        f"SPEAKER {call} 1 {a} {b - a:.2f} <NA> <NA> {int(who == 'Sam')} <NA> <NA>"
        for who, a, b, _ in TALK
        for call in "xy"
    ]
    text = "\n".join([";; made", "SPKR-INFO x 1 <NA> <NA> <NA> unknown 0 <NA> <NA>", *lines])
    (tmp_path / "a.rttm.gz").write_bytes(gzip.compress(text.encode()))
    episodes, figures = imported(cli, "a.rttm.gz", "--assistant", "1")
    assert sorted(each.task.id for each in episodes) == ["x", "y"]
    assert figures["response_latency_s"] == pytest.approx(0.7)


def test_a_cue_without_a_name_goes_on_and_a_sound_is_no_speech(cli, tmp_path):
    said = ("Caller: How much?", "[music]", "Agent: One moment.", "Yes.", "The total is: 5")
    talk = [("", 2 * n, 2 * n + 1.5, text) for n, text in enumerate(said)]
    (tmp_path / "a.srt").write_text(cues("{n}\n{times}\n{text}", talk), "utf-8")
    (episode,), figures = imported(cli, "a.srt")
    assert episode.task.id == "a"
    assert [each.role for each in episode.messages] == ["user", *["assistant"] * 3]
    assert episode.messages[-1].text == "The total is: 5"
    assert figures["response_latency_s"] == pytest.approx(2.5)


@pytest.mark.parametrize(
    ("text", "flags", "fault"),
    [
        (FILES["labels.vtt"], (), "--assistant NAME"),
        (FILES["labels.vtt"], ("--assistant", "Samm"), "No speaker is called 'Samm'"),
        ("WEBVTT\n\n00:01.0 --> 00:02.0\nHello", (), "line 3: This cue names no speaker"),
        ("WEBVTT\n\n00:01.0 --> 00:02.0\n<v A>Hi <v B>Ho", (), "line 3: Two speakers"),
        ("WEBVTT\n\n00:01.0 --> soon\nA: Hi", (), "line 3: '00:01.0 --> soon' is not like"),
        ("WEBVTT\n\n00:01.0 --> 00:02.0\nA: Hi\n\nthere", (), "line 6: 'there' has no times"),
        ("SPEAKER x 1 0 1 <NA> <NA> user\nSPEAKER x 1 2", (), "line 2: This is not RTTM"),
    ],
)
def test_a_transcript_that_would_be_misread_is_refused(cli, tmp_path, text, flags, fault):
    (tmp_path / "a.vtt").write_text(text, "utf-8")
    done = cli("import", "a.vtt", *flags, "--out", "run.db")
    assert done.status == 2 and fault in " ".join(done.err.split())
    assert not (tmp_path / "run.db").exists()


PIECES = (
    "\n",
    "\n\n",
    "0:01.5 --> 0:02",
    "-->",
    "<v A>",
    "<",
    "B: ",
    ":",
    " ",
    "[",
    "1",
    "SPEAKER ",
)


@settings(max_examples=200)
@given(st.lists(st.sampled_from(PIECES), max_size=12))
def test_any_text_gives_rows_with_speakers_or_a_plain_error(pieces):
    with contextlib.suppress(FormatError):
        for item in cue_items(io.StringIO("0:00 --> 0:01\n" + "".join(pieces)), "a.srt"):
            assert item.value["speaker"]
