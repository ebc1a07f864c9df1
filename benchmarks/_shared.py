"""What the speed benchmarks have in common."""

import json
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

BUILD = Path(__file__).resolve().parents[1] / "build"


def cpu_name():
    """The processor, with the instructions that decide which number formats are fast."""
    info = Path("/proc/cpuinfo")
    text = info.read_text("utf-8") if info.exists() else ""
    name = re.search(r"model name\s*: (.*)", text)
    flags = [flag for flag in ("avx2", "avx512f", "avx512_bf16") if f" {flag} " in text]
    return ", ".join([name[1] if name else platform.processor() or platform.machine(), *flags])


def peer_python(name, *requirements):
    """The interpreter of an environment that holds just these, made on first use."""
    folder = BUILD / "peers" / name
    python, stamp = folder / "bin/python", folder / "requirements.txt"
    if not stamp.exists() or stamp.read_text("utf-8") != "\n".join(requirements):
        print(f"Installing {' '.join(requirements)} in {folder}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        pip = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        subprocess.run([*pip, *requirements], check=True, stdout=sys.stderr)
        stamp.write_text("\n".join(requirements), "utf-8")
    return python


def timed(label, python, script, *arguments):
    """Run a script of this folder in a new process. Its last line is JSON, with `seconds`."""
    command = [python, Path(__file__).with_name(script), *arguments]
    quiet = {"HF_HUB_DISABLE_TELEMETRY": "1", "TRL_EXPERIMENTAL_SILENCE": "1"}
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | quiet)
    if done.returncode:
        sys.exit(f"{label} failed:\n{done.stderr[-2000:]}")
    result = json.loads(done.stdout.splitlines()[-1])
    print(f"{label}: {result['seconds']:.1f} s", file=sys.stderr)
    return result
