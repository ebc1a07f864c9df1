"""Two-channel calls, spoken by espeak-ng, in which every time is known."""

import shutil
import subprocess
from functools import cache
from random import Random
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from manyturn.speech import sound
from manyturn.speech.sound import RATE

HAS_ESPEAK = shutil.which("espeak-ng") is not None

USUAL = {
    "voices": ("en-us", "en-gb+f3"),
    "asked": (
        "I would like to move my booking to the weekend",
        "Can you tell me what the total comes to",
        "My order has not arrived and it is a week late",
        "Please send the receipt to my work address",
        "Six of us are coming and two are children",
        "That is not the one I asked you about",
    ),
    "answered": (
        "Of course I can look that up for you and it will only take a moment or so",
        "There are three tables free on that evening and the earliest is at seven",
        "The parcel left our warehouse on Monday and should be with you by tomorrow",
        "First I need to check a few details and then we can change whatever you like",
    ),
}
# Other voices, and sentences that no threshold was chosen on. Most begin or end with a faint sound.
FAINT = {
    "voices": ("en-us+f1", "en-gb-scotland+m3"),
    "asked": (
        "Thanks but I think that this is off",
        "Has the engineer been to the house",
        "Should I bring my own cup",
        "We fly out on the fifth of March",
        "Hello I am calling about a refund",
        "Is there a cheaper room on that floor",
    ),
    "answered": (
        "Sure thing let me pull up your account and see what has happened with it",
        "Thank you for waiting I have found the payment and it went through in June",
        "Unfortunately we are closed on Sundays but open late on all the other days",
        "How about I send a driver round tomorrow morning to pick the whole lot up",
    ),
}
NODS = ("okay", "right", "yeah")
SCENES = ("answer", "answer", "nod", "user nod", "barge-in", "interruption", "pause", "takeover")


class Call(NamedTuple):
    channels: np.ndarray  # [sample, side]
    user: list
    assistant: list
    latencies: list
    times_to_stop: list
    scenes: list


@cache
def clip(text, voice):
    """From the first to the last sample within 40 dB of the peak."""
    command = ["espeak-ng", "-v", voice, "--stdout", text]
    samples = sound.decode(subprocess.run(command, capture_output=True, check=True).stdout)
    audible = np.flatnonzero(np.abs(samples) > np.abs(samples).max() / 100)
    return samples[audible[0] : audible[-1] + 1]


def stage(seed, scenes=SCENES, cast=USUAL):
    """Each scene once, in a random order. What happened is noted as it is staged."""
    rng, placed, latencies, stops = Random(seed), [], [], []

    def say(side, texts, start, cut_at=None):
        samples = clip(rng.choice(texts), cast["voices"][side])
        if cut_at:
            samples = samples[: round((cut_at - start) * RATE)]
            samples = samples[: np.flatnonzero(np.abs(samples) > np.abs(samples).max() / 100)[-1]]
        placed.append((side, start, samples))
        return start + len(samples) / RATE

    def answer(after, cut_at=None):
        latencies.append(rng.uniform(0.2, 1.5))
        start = after + latencies[-1]
        return start, say(1, cast["answered"], start, cut_at and start + cut_at)

    now, order = 1.0, rng.sample(scenes, len(scenes))
    for scene in order:
        asked = say(0, cast["asked"], now)
        if scene == "nod":
            say(1, NODS, now + 0.5)
        elif scene == "pause":
            asked = say(0, cast["asked"], asked + rng.uniform(0.8, 1.6))
        elif scene in ("barge-in", "takeover"):
            if scene == "barge-in":
                cut = answer(asked, cut_at=rng.uniform(3.0, 3.5))[1]
            else:
                cut = say(1, cast["answered"], asked + 0.5, cut_at=asked + 1.9)
            stops.append(rng.uniform(0.2, 0.8))
            asked = say(0, cast["asked"], cut - stops[-1])
        if scene == "interruption":
            end = say(1, cast["answered"], asked - rng.uniform(0.3, 0.8))
        else:
            start, end = answer(asked)
        if scene == "user nod":
            say(0, NODS, start + 1.5)
        now = end + rng.uniform(0.6, 1.2)
    channels, spans = np.zeros((round(now * RATE), 2), np.float32), ([], [])
    for side, start, samples in placed:
        at = round(start * RATE)
        channels[at : at + len(samples), side] += samples / 2
        spans[side].append((start, start + len(samples) / RATE))
    return Call(channels, sorted(spans[0]), sorted(spans[1]), latencies, stops, order)


def degraded(channels, seed, *, snr_db=None, leak_db=None, delay_s=0.0, room=False):
    """Each side leaks into the other's channel, late and so far down, and both get noise.

    A room's noise is a rumble that swells and fades by 4 dB. Any other is white and steady.
    """
    rng, mixed = np.random.default_rng(seed), channels.copy()
    if leak_db is not None:
        late = np.pad(channels, ((round(delay_s * RATE), 0), (0, 0)))[: len(channels)]
        mixed += late[:, ::-1] * 10 ** (-leak_db / 20)
    if snr_db is not None:
        for side in (0, 1):
            noise = sound.with_noise(channels[:, side], snr_db, rng) - channels[:, side]
            if room:
                swell_db = 2 * np.sin(2 * np.pi * np.arange(len(noise)) / RATE / rng.uniform(2, 8))
                noise = lfilter([0.44], [1, -0.9], noise) * 10 ** (swell_db / 20)
            mixed[:, side] += noise
    return mixed
