"""How far the times that `import` reads from a recording are from the staged ones.

python benchmarks/turn_taking.py [--calls N] [--json]
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile
from scipy.signal import resample_poly

from manyturn.speech.activity import speaking_spans
from manyturn.speech.turns import turn_events

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.calls import FAINT, HAS_ESPEAK, RATE, USUAL, degraded, stage

FIRST_SEED = 1000  # The thresholds were chosen on lower ones.
CONDITIONS = {
    "clean": {},
    "noise 20 dB down": {"snr_db": 20},
    "cross-talk 20 dB down": {"leak_db": 20},
    "both, the cross-talk 120 ms late": {"snr_db": 20, "leak_db": 20, "delay_s": 0.12},
    "both, as 8 kHz µ-law": {"snr_db": 20, "leak_db": 20},
    "both, as MP3": {"snr_db": 20, "leak_db": 20},
    "noise 10 dB down": {"snr_db": 10},
    "cross-talk 10 dB down": {"leak_db": 10},
    "a room's noise 20 dB down": {"snr_db": 20, "room": True},
    "faint edges, clean": {},
    "faint edges, noise 20 dB down": {"snr_db": 20},
    "faint edges, noise 10 dB down": {"snr_db": 10},
}


def measure(name, seeds, path):
    errors, counted, cpu_s, hours = [], 0, 0.0, 0.0
    for seed in seeds:
        call = stage(seed, cast=FAINT if "faint" in name else USUAL)
        mixed = degraded(call.channels, seed, **CONDITIONS[name])
        if "8 kHz" in name:
            soundfile.write(path, resample_poly(mixed, 1, 2).clip(-1, 1), RATE // 2, "ULAW")
        else:
            soundfile.write(path, mixed.clip(-1, 1), RATE, format="MP3" if "MP3" in name else None)
        started = time.process_time()
        found = turn_events(*speaking_spans(path))
        cpu_s, hours = cpu_s + time.process_time() - started, hours + len(mixed) / RATE / 3600
        timed = found.latencies + found.times_to_stop
        counts = (found.interruptions, found.takeovers, found.backchannels, found.user_backchannels)
        lengths = len(found.latencies), len(found.times_to_stop), found.pauses
        if counts == (1, 1, 1, 1) and lengths == (len(call.latencies), len(call.times_to_stop), 2):
            counted += 1
            errors += np.abs(np.subtract(timed, call.latencies + call.times_to_stop)).tolist()
    return {
        "condition": name,
        "calls": len(seeds),
        "all_counts_right": counted,
        "times": len(errors),
        "mean_error_ms": round(1000 * np.mean(errors)) if errors else None,
        "worst_error_ms": round(1000 * max(errors)) if errors else None,
        "within_50_ms": round(np.mean(np.less_equal(errors, 0.05)), 3) if errors else None,
        "cpu_s_an_hour": round(cpu_s / hours, 1),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=20)
    parser.add_argument("--json", action="store_true")
    given = parser.parse_args()
    if not HAS_ESPEAK:
        sys.exit("This needs the program espeak-ng.")
    with tempfile.TemporaryDirectory() as folder:
        seeds = range(FIRST_SEED, FIRST_SEED + given.calls)
        rows = [measure(name, seeds, Path(folder, "call.wav")) for name in CONDITIONS]
    if given.json:
        print(json.dumps(rows))
    else:
        for row in [rows[0], *(each.values() for each in rows)]:
            print("|", " | ".join(map(str, row)), "|")
