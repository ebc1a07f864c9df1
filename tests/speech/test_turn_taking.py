import json

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import resample_poly

import manyturn as mt
from manyturn.speech.activity import speaking_spans
from manyturn.speech.turns import Span, turn_events
from support.calls import HAS_ESPEAK, RATE, USUAL, degraded, stage
from support.needs import need

TALK = [
    ("agent", 0.0, 1.5),  # A greeting.
    ("caller", 2.0, 5.0),
    ("agent", 3.0, 3.4),  # A back-channel.
    ("caller", 6.0, 8.0),  # After a pause that was left alone.
    ("agent", 8.6, 14.0),
    ("caller", 10.0, 10.4),  # A back-channel.
    ("caller", 13.6, 17.0),  # Barges in.
    ("agent", 16.5, 19.0),  # Interrupts.
    ("caller", 20.0, 22.0),
    ("agent", 22.4, 23.8),  # Takes a pause for the end of the turn.
    ("caller", 23.0, 26.0),
    ("agent", 27.0, 30.0),
]
FIGURES = {
    "response_latency_s": (0.6 + 1.0) / 2,
    "overlap_rate": 2.5 / 25.5,
    "interruption_rate": 1 / 4,
    "pause_takeover_rate": 1 / 2,
    "barge_in_rate": 2 / 4,
    "time_to_stop_s": (0.4 + 0.8) / 2,
    "backchannels_per_min": 2,
    "user_backchannels_per_min": 2,
}


def figures(cli, *arguments, out="run.db"):
    done = cli("import", *arguments, "--out", out)
    assert done.status == 0, done.err
    return mt.open_run(out).report().to_dict()["arms"][0]["metrics"]


def table(header, row, talk=TALK):
    return "\n".join([header, *(row(*each) for each in talk)])


TRANSCRIPTS = {
    "seconds.csv": table("speaker,start,end,text,confidence", lambda w, a, b: f"{w},{a},{b},Hi,1"),
    "calls.csv": table(
        "call_id,role,start,end", lambda w, a, b: f"x,{w},{a},{b}\ny,{w},{a + 1},{b + 1}"
    ),
    "by-speaker.csv": table("Role;Start;End", lambda *row: ";".join(map(str, row)), sorted(TALK)),
    "ms.tsv": table(
        "role\tstart_ms\tduration_ms", lambda w, a, b: f"{w}\t{a * 1e3}\t{(b - a) * 1e3}"
    ),
    "clock.csv": table(
        "role,start_time,end_time", lambda w, a, b: f"{w},1:00:{a:06.3f},60:{b:04.1f}"
    ),
    "segments.json": json.dumps(
        {"segments": [{"speaker": w, "start": a, "end": b, "text": "Words"} for w, a, b in TALK]}
    ),
    "messages.jsonl": json.dumps(
        {"messages": [{"role": w, "start": a, "end": b, "content": "Words"} for w, a, b in TALK]}
    ),
}


@pytest.mark.parametrize("name", TRANSCRIPTS)
def test_a_timed_transcript_gives_the_figures_worked_out_by_hand(cli, tmp_path, name):
    (tmp_path / name).write_text(TRANSCRIPTS[name], "utf-8")
    assert figures(cli, name) == pytest.approx(FIGURES)


def test_figures_show_in_the_report_and_survive_an_export(cli, tmp_path):
    (tmp_path / "a.csv").write_text(TRANSCRIPTS["seconds.csv"], "utf-8")
    figures(cli, "a.csv")
    assert "response_latency_s 0.800" in cli("report", "run.db").text
    cli("export", "run.db", "--out", "a.jsonl")
    assert figures(cli, "a.jsonl", out="again.db") == pytest.approx(FIGURES)


@pytest.mark.parametrize(
    ("times", "fault"), [("3,2", "ends before"), ("3,", "lacks a start"), ("3000,5000", "start_ms")]
)
def test_times_that_make_no_sense_give_a_warning_and_no_figure(cli, tmp_path, times, fault):
    (tmp_path / "a.csv").write_text(f"role,start,end,text\nuser,0,1,a\nagent,{times},b", "utf-8")
    assert fault in cli("import", "a.csv", "--out", "run.db").err
    assert mt.open_run("run.db").report().to_dict()["arms"][0]["metrics"] == {}


SPANS = st.lists(st.tuples(st.integers(0, 200), st.integers(0, 40)), max_size=12)


@given(SPANS, SPANS)
def test_no_count_exceeds_what_it_is_a_share_of(one, other):
    events = turn_events(*([Span(a / 4, (a + n) / 4) for a, n in side] for side in (one, other)))
    assert min([0, *events.latencies, *events.times_to_stop]) == 0
    assert len(events.times_to_stop) <= events.user_turns
    assert events.takeovers <= events.pauses
    assert events.overlap <= events.speech <= events.duration


@pytest.fixture(scope="module")
def call():
    need(HAS_ESPEAK, "espeak-ng is not installed")
    return stage(0)


@pytest.mark.parametrize("damage", [{}, {"snr_db": 20}, {"snr_db": 20, "room": True}])
def test_each_time_in_a_recording_is_within_50_ms(call, tmp_path, damage):
    soundfile.write(tmp_path / "a.wav", degraded(call.channels, 0, **damage), RATE)
    user, assistant = speaking_spans(tmp_path / "a.wav")
    events = turn_events(user, assistant)
    assert events.latencies == pytest.approx(call.latencies, abs=0.05)
    assert events.times_to_stop == pytest.approx(call.times_to_stop, abs=0.05)
    assert len(user) == len(call.user) and len(assistant) == len(call.assistant)


def test_a_last_t_is_found_under_loud_noise(tmp_path):
    need(HAS_ESPEAK, "espeak-ng is not installed")
    call = stage(0, ["answer"] * 5, USUAL | {"asked": ["That is not the one I asked you about"]})
    soundfile.write(tmp_path / "a.wav", degraded(call.channels, 0, snr_db=10), RATE)
    ends = [span.end for span in speaking_spans(tmp_path / "a.wav")[0]]
    assert ends == pytest.approx([end for _, end in call.user], abs=0.05)


@pytest.mark.parametrize(("name", "rate"), [("a.wav", 8000), ("a.flac", 22050)])
def test_a_noisy_call_with_cross_talk_imports_with_its_figures(cli, call, name, rate):
    mixed = degraded(call.channels, 0, snr_db=20, leak_db=20, delay_s=0.12)
    soundfile.write(name, resample_poly(mixed[:, ::-1], rate // 50, RATE // 50), rate)
    found = figures(cli, name, "--user-channel", 2)
    assert found["response_latency_s"] == pytest.approx(np.mean(call.latencies), abs=0.05)
    assert found["time_to_stop_s"] == pytest.approx(np.mean(call.times_to_stop), abs=0.05)
    assert (found["interruption_rate"], found["pause_takeover_rate"]) == (1 / 10, 1 / 2)
    assert found["backchannels_per_min"] == found["user_backchannels_per_min"] > 0
    assert "1 already there" in cli("import", name, "--user-channel", 2, "--out", "run.db").out


@pytest.mark.parametrize("name", ["a.mp3", "a.ogg"])
def test_a_compressed_recording_is_read(cli, call, name):
    soundfile.write(name, call.channels[: round((call.assistant[0][1] + 0.3) * RATE)], RATE)
    figures(cli, name)
    (episode,) = mt.open_run("run.db").episodes()
    assert episode.task.id == "a"
    assert episode.messages[0].extra["start_s"] == pytest.approx(call.user[0][0], abs=0.05)


def test_a_recording_without_two_speakers_is_refused(cli, call, tmp_path):
    one = call.channels[: 10 * RATE, 0]
    hiss = np.random.default_rng(0).normal(0, 0.01, len(one))
    faults = {
        "has one channel": one,
        "the same sound": np.stack([one, one], 1),
        "No speech was found in channel 2": np.stack([one, one / 10 + hiss], 1),
        "No speech was found in channel 1": np.zeros((RATE, 2)),
        "under half a second": np.zeros((10, 2)),
    }
    for fault, samples in faults.items():
        soundfile.write("a.wav", samples, RATE)
        done = cli("import", "a.wav", "--out", "run.db")
        assert done.status == 2 and "a.wav: " in done.err and fault in " ".join(done.err.split())
    (tmp_path / "a.wav").write_bytes(b"RIFF\0\0\0\0WAVEfmt nonsense")
    assert "cannot be read" in cli("import", "a.wav", "--out", "run.db").err
    assert not (tmp_path / "run.db").exists()
