"""When each side of a two-channel recording speaks.

A side speaks in a frame if some band holds more energy than noise and the other side's
leak into its channel explain. Both are measured from the recording itself.
"""

from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from manyturn.core.errors import InputError
from manyturn.speech.sound import checked_rate, soundfile, unreadable
from manyturn.speech.turns import Span, merged

MAX_RECORDING_S = 4 * 3600

_Energies: TypeAlias = NDArray[np.float32]  # [frame, band]
_Frames: TypeAlias = NDArray[np.bool_]

_FRAMES_A_SECOND = 100
_BAND_EDGES_HZ = (90, *range(600, 8000, 500))
_OVER_NOISE = 10.0  # Times a band's lowest decile. Steady noise gets there once in a million.
_HISS_OVER_NOISE, _HISS_FRAMES = 2.6, 5
_OVER_LEAK = 3.0
_UNDER_SPEECH = 1e-4
_MAX_LEAK = 0.3
_MAX_DELAY, _BLOCK = 50, 50  # In frames.
_MIN_ACTIVE_FRAMES, _MIN_NOISE_FRAMES, _JOINED_FRAMES, _EDGE_FRAMES = 8, 200, 20, 10
_EDGE_SIZES = (3, 1), (3, 3), (3, 7), (3, 15)  # Frames and bands.
_SIGMAS = 4.0
_SLIGHT, _LEAK_IN_NOISE = 0.02, 0.1


def speaking_spans(path: Path) -> tuple[list[Span], list[Span]]:
    """The stretches of speech in the first channel and in the second."""
    first, second, frame_s = _band_energies(path)
    if len(first) < _BLOCK:
        raise InputError("The recording lasts under half a second. Give a whole conversation.")
    if np.abs(first - second).sum() <= 0.02 * first.sum() > 0:
        raise InputError(f"Both channels hold the same sound. {_ONE_EACH}")
    sides = _side(first, second), _side(second, first)
    silent = ~_near(sides[0].speaks | sides[1].speaks, _EDGE_FRAMES)
    left, right = (_spans(_with_buried_edges(side, silent), frame_s) for side in sides)
    return left, right


_ONE_EACH = "Give a recording with one speaker in each of two channels, or a timed transcript."


def _band_energies(path: Path) -> tuple[_Energies, _Energies, float]:
    """Frame n is a window two frames wide, around the time n + 1."""
    library, blocks = soundfile(), list[Any]()
    try:
        with path.open("rb") as raw, library.SoundFile(raw) as file:
            if file.channels != 2:
                count = "one channel" if file.channels == 1 else f"{file.channels} channels"
                raise InputError(f"The recording has {count}. {_ONE_EACH}")
            rate = checked_rate(file.samplerate)
            hop = rate // _FRAMES_A_SECOND
            window = np.hanning(2 * hop).astype(np.float32)
            edges = [round(hz * 2 * hop / rate) for hz in _BAND_EDGES_HZ if hz < rate / 2]
            left, frames = np.zeros((0, 2), np.float32), 0
            while len(block := file.read(1000 * hop, "float32")):
                if (frames := frames + len(block)) > MAX_RECORDING_S * rate:
                    hours = MAX_RECORDING_S // 3600
                    raise InputError(f"A recording may last {hours} hours. Split it.")
                if len(left := np.concatenate([left, np.nan_to_num(block)])) >= 2 * hop:
                    windows = sliding_window_view(left, 2 * hop, axis=0)[::hop]
                    power = np.abs(np.fft.rfft(windows * window)[..., : edges[-1]]) ** 2
                    blocks.append(np.add.reduceat(power, edges[:-1], axis=-1).astype(np.float32))
                    left = left[len(windows) * hop :]
    except library.SoundFileError as error:
        raise unreadable(error) from error
    energies = np.concatenate(blocks) if blocks else np.zeros((0, 2, 1), np.float32)
    return energies[:, 0], energies[:, 1], hop / rate


def _noise(energies: _Energies) -> _Energies:
    """Digital silence says nothing of noise, as in a call that is muted or not yet connected."""
    live = energies[energies.any(axis=1)]
    # Unless there is only that and speech.
    frames = live if len(live) and _has_steady_floor(live) else energies
    return np.asarray(np.percentile(frames, 10, axis=0), np.float32)


def _has_steady_floor(energies: _Energies) -> bool:
    low, higher = np.percentile(energies.sum(axis=1), [2, 15])
    return bool(higher < 2 * low)


class _Side(NamedTuple):
    energies: _Energies
    speaks: _Frames
    hears_the_other: _Frames


def _side(own: _Energies, other: _Energies) -> _Side:
    noise = _noise(own)
    faint = _UNDER_SPEECH * np.percentile(own.sum(axis=1), 99.5)
    leak = _leak(own, noise, np.maximum(other - _noise(other), 0))
    plain = (own > _OVER_NOISE * noise + faint + _OVER_LEAK * leak).any(axis=1)
    lasting = _lasting(own - _OVER_LEAK * leak - faint / 4)
    bar = _HISS_OVER_NOISE * _lasting(np.tile(noise, (_HISS_FRAMES, 1)))[0]
    # A room's noise swells and fades, and would pass a bar that is set by its lowest level.
    leaked = leak.sum(axis=1)
    only_noise = ~_near(_speech(plain), _JOINED_FRAMES) & (leaked <= _LEAK_IN_NOISE * noise.sum())
    if only_noise.sum() >= _MIN_NOISE_FRAMES:
        bar = np.maximum(bar, _beyond(lasting[only_noise]))
    speaks = _speech(plain | (lasting > bar).any(axis=1))
    return _Side(own, speaks, leaked > _SLIGHT * noise.sum())


def _with_buried_edges(side: _Side, silent: _Frames) -> _Frames:
    """Adds the sounds just outside the speech that lie under loud noise, such as a last t.

    So weak a test would find speech all over a call, but it is seldom wrong in these few frames.
    """
    from scipy.ndimage import uniform_filter

    noise = side.energies[silent]
    if len(noise) < _MIN_NOISE_FRAMES or not side.speaks.any():
        return side.speaks
    usual = noise.mean(axis=0)
    if not usual.all() or usual.sum() < _SLIGHT * side.energies[side.speaks].sum(axis=1).mean():
        return side.speaks
    # Known sounds count as noise here, or they would spread.
    rest = np.where((side.speaks | side.hears_the_other)[:, None], 1, side.energies / usual)
    found = np.zeros_like(silent)
    for size in _EDGE_SIZES:
        bar = _beyond(uniform_filter(noise / usual, size))
        found |= (uniform_filter(rest, size) > bar).any(axis=1)
    return side.speaks | (found & _near(side.speaks, _EDGE_FRAMES))


def _beyond(noise: _Energies) -> _Energies:
    """For each band, a level that this noise seldom gets to. Cube roots are close to normal."""
    roots = np.cbrt(np.maximum(noise, 0))
    # From the upper half alone: taking out a leak drags the lower half down.
    middle, sigma_up = np.percentile(roots, [50, 84], axis=0)
    return np.asarray((middle + _SIGMAS * (sigma_up - middle)) ** 3, np.float32)


def _lasting(energies: _Energies) -> _Energies:
    """Means over three bands and some frames, which bring a faint s or f out of the noise.

    Of the means up to a frame and from it on, the lesser counts, so loud sounds do not spread.
    """
    from scipy.ndimage import uniform_filter1d

    wide, half = uniform_filter1d(energies, 3, axis=1), _HISS_FRAMES // 2
    before, after = (
        uniform_filter1d(wide, _HISS_FRAMES, axis=0, origin=at) for at in (half, -half)
    )
    return np.asarray(np.minimum(before, after), np.float32)


def _leak(own: _Energies, noise: _Energies, other: _Energies) -> _Energies:
    """The most that the other side may put into each frame and band of this channel.

    Its delay and strength come from the blocks in which only the other side seems to speak.
    """
    from scipy.ndimage import maximum_filter1d

    mine, theirs = np.maximum(own - noise, 0).sum(axis=1), other.sum(axis=1)
    starts = np.arange(0, len(own), _BLOCK)
    own_blocks, other_blocks = np.add.reduceat(mine, starts), np.add.reduceat(theirs, starts)
    loud = other_blocks > 0.1 * np.percentile(other_blocks, 98)
    ratios = own_blocks / np.maximum(other_blocks, 1e-20)
    if not loud.any() or not (alone := loud & (ratios < _MAX_LEAK)).any():
        return np.zeros_like(own)
    alone &= ratios <= 2 * np.median(ratios[alone])
    frames = np.flatnonzero(np.repeat(alone, _BLOCK)[: len(own)])
    heard = np.sqrt(mine[frames])
    delay = max(
        range(_MAX_DELAY),
        key=lambda lag: float((heard - heard.mean()) @ np.sqrt(theirs[frames - lag])),
    )
    late = np.pad(other, ((delay, 0), (0, 0)))[: len(own)]
    # The mean of noise is about twice its lowest decile.
    excess = np.maximum(own[frames].mean(axis=0) - 2 * noise, 0)
    gains = np.minimum(excess / np.maximum(late[frames].mean(axis=0), 1e-20), 1)
    # From 20 ms ahead to 80 ms behind, for an inexact delay and the echo of a room.
    return np.asarray(gains * maximum_filter1d(late, 11, axis=0, origin=3), np.float32)


def _speech(active: _Frames) -> _Frames:
    """A lone frame is chance, and too few together are a click."""
    kept = np.zeros_like(active)
    for start, end in merged(
        [run for run in _runs(active) if run.end > run.start + 1], _JOINED_FRAMES
    ):
        within = slice(int(start), int(end))
        kept[within] = active[within].sum() >= _MIN_ACTIVE_FRAMES
    return kept


def _spans(speaks: _Frames, frame_s: float) -> list[Span]:
    return [
        Span(round((start + 1) * frame_s, 3), round(end * frame_s, 3))
        for start, end in merged(_runs(speaks), _JOINED_FRAMES)
    ]


def _runs(frames: _Frames) -> list[Span]:
    edges = np.flatnonzero(np.diff(frames, prepend=False, append=False)).reshape(-1, 2)
    return [Span(start, end) for start, end in edges.tolist()]


def _near(frames: _Frames, distance: int) -> _Frames:
    from scipy.ndimage import maximum_filter1d

    return np.asarray(maximum_filter1d(frames, 2 * distance + 1))
