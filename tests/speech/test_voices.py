import re
from random import Random

import jiwer
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import manyturn as mt
from manyturn.core.media import data_of
from manyturn.models.local.whisper import windows
from manyturn.models.recognisers import load_recogniser
from manyturn.scorers.word_errors import comparable_words, word_errors
from manyturn.speech import sound
from manyturn.speech.disfluency import with_corrections, with_hesitations
from manyturn.speech.engines import Espeak
from manyturn.speech.sound import RATE
from manyturn.speech.voices import VOICES
from support.calls import HAS_ESPEAK
from support.needs import need

WORDS = st.lists(st.sampled_from("abcd"), max_size=12)


@given(WORDS.filter(bool), WORDS)
def test_word_error_rate_is_jiwers(said, heard):
    expected = jiwer.wer(" ".join(said), " ".join(heard))
    assert word_errors(said, heard) / len(said) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("written", "heard", "errors"),
    [
        ("Um, I've got 25 cats!", "ive got twenty-five cats", 0),
        ("It costs $1,200.", "it costs one thousand two hundred dollars", 0),
        ("Take 2.5% off", "take 2.5 percent off", 0),
        ("room 2.5", "room 25", 1),
        ("-4 degrees", "4 degrees", 1),
        ("我有三只猫", "我有两只猫", 1),
    ],
)
def test_only_what_can_be_heard_counts_as_an_error(written, heard, errors):
    assert word_errors(comparable_words(written), comparable_words(heard)) == errors


@given(st.integers(0, 1000))
def test_a_slip_is_always_put_right(seed):
    text = "On Monday three of us pay $40, at 3:30 in room A12 or 2.5."
    said = with_corrections(text, 1, Random(seed))
    slips = re.findall(r"(\S+), (?:sorry, I mean|no wait,|I mean) ([$\w]+)", said)
    assert [right for _, right in slips] == ["Monday", "three", "$40"]
    assert all(wrong != right for wrong, right in slips)
    assert re.sub(r"\S+, (sorry, I mean|no wait,|I mean) ", "", said) == text
    hesitant = with_hesitations(text, 0.99, Random(seed))
    assert hesitant != text and comparable_words(hesitant) == comparable_words(text)


async def spoken(spec, text, seed=0):
    need(HAS_ESPEAK, "espeak-ng is not installed")
    reply = await VOICES.find(spec).build().reply([mt.Message("user", text)], mt.Options(seed=seed))
    return reply.message


async def samples_of(spec, text):
    return sound.decode(data_of((await spoken(spec, text)).content[0]))


async def test_the_seed_decides_the_sound():
    spec = "espeak:snr_db=10,hesitations=0.3,corrections=0.5"
    first, again, other = [await spoken(spec, "I have 4 cats.", seed) for seed in (1, 1, 2)]
    assert first == again != other


async def test_noise_is_as_loud_as_asked():
    clean = await samples_of("espeak", "The parcel left our warehouse on Monday.")
    noisy = await samples_of("espeak:snr_db=20", "The parcel left our warehouse on Monday.")
    ratio = sound.speech_power(clean) / np.mean((noisy - clean) ** 2)
    assert 10 * np.log10(ratio) == pytest.approx(20, abs=0.3)


async def test_text_is_read_out_and_never_obeyed(tmp_path):
    assert len(await samples_of("espeak", f"-w{tmp_path}/a.wav; $(touch {tmp_path}/b)")) > RATE
    assert not list(tmp_path.iterdir())
    plain = await samples_of("espeak", "0A Hello there")
    commanded = await samples_of("espeak", "\x010A Hello there")  # It would set the volume to 0.
    assert sound.speech_power(commanded) == pytest.approx(sound.speech_power(plain), rel=0.1)


@pytest.mark.parametrize(
    ("spec", "fault"),
    [
        ("espeak:qq-us", "no voice 'qq-us'"),
        ("espeak:--help", "no voice"),
        ("espeak:hesitations=2", "cannot take hesitations=2"),
        ("piper:nobody", "was not found"),
        ("espek", "Did you mean 'espeak'"),
    ],
)
def test_a_wrong_voice_is_refused(spec, fault):
    need(HAS_ESPEAK, "espeak-ng is not installed")
    with pytest.raises(mt.InputError, match=fault):
        VOICES.find(spec).build()


def test_a_long_recording_is_cut_in_its_pauses_and_loses_nothing():
    samples = np.random.default_rng(0).normal(0, 0.1, 70 * RATE).astype(np.float32)
    for pause_s in (25, 53):
        samples[pause_s * RATE : pause_s * RATE + RATE // 4] = 0
    pieces = windows(samples)
    assert [round(len(each) / RATE) for each in pieces] == [25, 28, 17]
    assert np.array_equal(np.concatenate(pieces), samples)


@pytest.mark.real_model
async def test_whisper_hears_piper_on_both_sides_of_thirty_seconds():
    texts = "I would like to book a table for four people.", "Please call me in the morning."
    first, last = [await samples_of("piper", text) for text in texts]
    long = np.concatenate([first, np.zeros(29 * RATE, np.float32), last])
    whisper = load_recogniser("hf:openai/whisper-tiny", "en")
    try:
        heard = await whisper.words(sound.as_wav(long))
        assert await whisper.words(sound.as_wav(np.zeros(RATE, np.float32))) == ""
    finally:
        await whisper.close()
    assert word_errors(comparable_words(" ".join(texts)), comparable_words(heard)) <= 2


async def test_an_amount_of_money_is_said_as_people_say_it():
    need(HAS_ESPEAK, "espeak-ng is not installed")
    voice = Espeak("en-us")
    written = await voice.say("It was $1,200.50, then £1.")
    assert np.array_equal(written, await voice.say("It was 1,200.50 dollars, then 1 pound."))
