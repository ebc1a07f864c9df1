"""What the process holds: child processes, threads, open files and asyncio tasks."""

import asyncio
import contextlib
import os
import threading
import time
from pathlib import Path

SETTLE_S = 1.0

_SHARED_THREADS = ("asyncio_", "AnyIO worker")  # Pools that belong to the event loop.


def held() -> set[str]:
    """Each resource, in words that tell it from all others."""
    threads = (each for each in threading.enumerate() if not each.name.startswith(_SHARED_THREADS))
    return {
        *_children(),
        *(f"the thread {thread.name} ({thread.ident})" for thread in threads),
        *_files(),
        *(f"the asyncio task {task.get_name()}" for task in asyncio.all_tasks()),
    }


async def still_held(before: set[str]) -> list[str]:
    """What is held now and was not before, once it has had a moment to wind down."""
    deadline, pause_s = time.monotonic() + SETTLE_S, 0.001
    while (new := held() - before) and time.monotonic() < deadline:
        await asyncio.sleep(pause_s)
        pause_s = min(2 * pause_s, 0.05)
    return sorted(new)


def _children() -> list[str]:
    """Found on Linux only."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, ValueError):
            name, _, rest = (folder / "stat").read_text("utf-8").rpartition(") ")
            status, parent, _ = rest.split(" ", 2)
            if int(parent) == os.getpid() and status != "Z":
                found.append(f"the child process {name.partition(' ')[0]}")
    return found


def _files() -> list[str]:
    """Found on Linux and macOS. The listing's own descriptor is closed before it is looked at."""
    found = []
    for link in list(Path("/dev/fd").glob("*")):
        with contextlib.suppress(OSError):
            inode = os.fstat(int(link.name)).st_ino
            target = link.readlink() if link.is_symlink() else inode
            found.append(f"the open file {target} (descriptor {link.name})")
    return found
