"""Commands on a full disk, in a read-only folder, on spoiled runs, and two at once."""

import os
import random
import shutil
import sqlite3
from collections import Counter
from contextlib import closing, contextmanager, suppress

import manyturn as mt
from manyturn.runs.store import open_store
from support.faults.forked import DEADLINE_S
from support.faults.workshop import COMMANDS, Command, differences, episodes_in, unclear

SMALL_DISK_BYTES = 32 * 2**20
RECORD = Command("serve --model MODEL --port 0 --record live.db", None, "live.db")
_PAGE, _LARGE = 4096, 2**26
_MISLEADING = "damaged", "not a manyturn run", "There is no run"


def _sql(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(statement)


def _overwrite(path, draw, size):
    data = bytearray(path.read_bytes())
    start = draw.randrange(1, len(data) // _PAGE) * _PAGE
    data[start : start + size] = draw.randbytes(size)
    path.write_bytes(data)


SPOILERS = {
    "newer": (lambda path, draw: _sql(path, "PRAGMA user_version = 99"), "Upgrade manyturn"),
    "no run": (lambda path, draw: path.write_bytes(draw.randbytes(9000)), ""),
    "cut short": (lambda path, draw: os.truncate(path, path.stat().st_size // 2), "damaged"),
    "bad page": (lambda path, draw: _overwrite(path, draw, _PAGE), "damaged"),
}


def spoiled(workshop, command, draw):
    """A run is refused by name and left alone. Only a reader may miss a page that it needs not."""
    undisturbed = workshop.undisturbed(command)
    for name in filter(None, (command.reads, command.writes)):
        for how, (spoil, words) in SPOILERS.items():
            # An input is spoiled as it first was, while the command still has to write to it.
            folder = workshop.folder()
            if not (folder / name).exists():
                folder = workshop.folder(undisturbed.folder)
            if name.startswith("out/"):  # A finished job would not open it.
                (folder / "out/config.json").unlink()
            spoil(folder / name, draw)
            before = (folder / name).read_bytes()
            ended = workshop.start(command, folder).wait()
            found = [] if (folder / name).read_bytes() == before else ["the file was changed"]
            if ended.status == 0 and (how, name) == ("bad page", command.writes) and command.anew:
                found = differences(folder, undisturbed)
            elif ended.status == 0 and (how, name) == ("bad page", command.reads):
                shutil.copy(undisturbed.folder / name, folder / name)
                found += differences(folder, undisturbed)
            else:
                found += unclear(ended, name) or unclear(ended, words)
            yield f"{how} {name}", found


def flipped(workshop, command, draw, times=3):
    """A run has no checksums, so changed bytes may pass. They must never end in a traceback."""
    for name in filter(None, (command.reads, command.writes)):
        finished = workshop.undisturbed(command).folder
        for time in range(times):
            folder = workshop.folder(finished if name == command.writes else None)
            data = bytearray((folder / name).read_bytes())
            for _ in range(draw.choice((1, 4, 16))):
                data[draw.randrange(len(data))] ^= 1 << draw.randrange(8)
            (folder / name).write_bytes(data)
            ended = workshop.start(command, folder).wait()
            yield f"{name}, trial {time}", unclear(ended, "") if ended.status else []


def read_only(workshop, command, draw, mount=None):
    """Also with a run that is still in WAL mode, as it is if a reader outlasted its writer.

    `mount` shows the workshop's home on a read-only file system. Otherwise modes forbid writing.
    """
    undisturbed = workshop.undisturbed(command)
    for how in ("new", "finished", "WAL"):
        folder = workshop.folder(undisturbed.folder if how == "finished" else None)
        if how == "WAL":
            _sql(folder / "source.db", "PRAGMA journal_mode = WAL")
        before = _bytes_in(folder)
        with _locked(folder):
            seen = mount / folder.name if mount else folder
            ended = workshop.start(command, seen, privileged=bool(mount)).wait()
        if command.writes or "--out" in command.words:
            idle = how == "finished" and ended.status == 0
            found = [] if idle else unclear(ended, "ermission", "Read-only")
        else:
            found = [f"it cannot read: {ended.err[-500:]}"] if ended.status else []
        yield how, found + ([] if _bytes_in(folder) == before else ["a file was changed"])


def full_disk(workshop, command, draw, disk=None):
    """It stops and says why, keeps what was there, and finishes once there is room again."""
    undisturbed = workshop.undisturbed(command)
    inputs = _bytes_in(workshop.folder())
    written = [
        data for name, data in _bytes_in(undisturbed.folder).items() if inputs.get(name) != data
    ]
    for room in (0, *(draw.randrange(sum(map(len, written)) * n + 1) for n in (1, 4))):
        folder, calls = workshop.folder(under=disk), workshop.calls
        with _leaving(room, disk) as limits:
            ended = workshop.start(command, folder, **limits).wait()
            source = workshop.start(COMMANDS["report"], folder, **limits).wait()
        found = unclear(ended, "space", "too large") if ended.status else []
        found += [f"no report while it is full: {source.err}"] * bool(source.status)
        found += [f"it said: {ended.err}"] * any(word in ended.err for word in _MISLEADING)
        saved = {run: _saved(run) for run in folder.rglob("*.db")}
        if (again := workshop.start(command, folder).wait()).status:
            found.append(f"resuming ended with {again.status}: {again.err[-1500:]}")
        else:
            found += differences(folder, undisturbed)
        found += [f"{run.name} is unreadable" for run, readable in saved.items() if not readable]
        if (twice := workshop.calls - calls - undisturbed.calls) > command.calls_at_once:
            found.append(f"{twice} calls were paid for twice")
        yield f"{room} bytes free", found
    if undisturbed.prints:
        output = (folder := workshop.folder()) / "output"
        output.write_bytes(b"")
        os.truncate(output, _LARGE)  # Sparse, and already at the cap.
        ended = workshop.start(command, folder, max_bytes=_LARGE, stdout=output).wait()
        yield "no room for the output", unclear(ended, "space")


def two_at_once(workshop, command, draw):
    """A second writer is refused while the first waits for a reply. Three that race end well."""
    undisturbed = workshop.undisturbed(command)
    if command.writes and undisturbed.calls:
        folder = workshop.folder()
        workshop.asked.clear()
        workshop.held = True
        first = workshop.start(command, folder)
        try:
            assert workshop.asked.wait(DEADLINE_S)
            found = unclear(workshop.start(command, folder).wait(), "Another manyturn")
        finally:
            workshop.held = False
            status = first.wait().status
        yield (
            "in turn",
            found + ["the first failed"] * bool(status) + differences(folder, undisturbed),
        )
    folder = workshop.folder()
    ends = [each.wait() for each in [workshop.start(command, folder) for _ in range(3)]]
    refusals = "Another manyturn", "Something else has changed"
    found = [fault for ended in ends if ended.status for fault in unclear(ended, *refusals)]
    if all(ended.status for ended in ends):
        workshop.start(command, folder).wait()
    yield "racing", found + differences(folder, undisturbed)


def viewing(workshop, draw):
    for how in ("newer", "no run", "cut short"):
        spoil, words = SPOILERS[how]
        spoil((folder := workshop.folder()) / "source.db", draw)
        ended = workshop.start(Command("view source.db --port 0"), folder).wait()
        yield how, unclear(ended, "source.db") or unclear(ended, words)


def recording(workshop, draw):
    """The proxy does not end by itself, so it is only asked to refuse."""
    for how, (spoil, words) in SPOILERS.items():
        run = (folder := workshop.folder()) / "live.db"
        spoil(shutil.copy(folder / "logs.db", run), draw)
        before = run.read_bytes()
        ended = workshop.start(RECORD, folder).wait()
        found = unclear(ended, run.name) or unclear(ended, words)
        yield how, found + ([] if run.read_bytes() == before else ["the file was changed"])
    with _locked(folder := workshop.folder()):
        ended = workshop.start(RECORD, folder, privileged=False).wait()
    yield "read-only", unclear(ended, "ermission")
    yield "full", unclear(workshop.start(RECORD, workshop.folder(), max_bytes=0).wait(), "space")
    with open_store((folder := workshop.folder()) / "live.db"):
        yield "in use", unclear(workshop.start(RECORD, folder).wait(), "Another manyturn")


def check_files(workshop, faults, seed):
    """`faults` gives the names of the commands for each of the functions above."""
    cases, problems = Counter(), []
    for fault, names in faults.items():
        kind = getattr(fault, "func", fault).__name__
        for name in names:
            command = [COMMANDS[name]] if name in COMMANDS else []
            for case, found in fault(workshop, *command, random.Random(f"{seed} {kind} {name}")):
                cases[kind] += 1
                problems += [f"{name}, {kind}, {case}: {each}" for each in found]
    return {"cases": dict(cases), "problems": problems}


def _saved(run):
    with suppress(mt.InputError):
        return episodes_in(run) is not None
    return run.stat().st_size == 0


def _bytes_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder): path.read_bytes() for path in files}


@contextmanager
def _locked(folder):
    modes = {path: path.stat().st_mode for path in [folder, *folder.rglob("*")]}
    for path, mode in modes.items():
        path.chmod(mode & ~0o222)
    try:
        yield
    finally:
        for path, mode in modes.items():
            path.chmod(mode)


@contextmanager
def _leaving(room, disk):
    """Fill a small disk of the suite's own, or without one, cap the size of each file."""
    if disk is None:
        yield {"max_bytes": room}
        return
    usage = shutil.disk_usage(disk)
    assert usage.total <= SMALL_DISK_BYTES, "This is not the suite's own disk."
    (ballast := disk / "ballast").write_bytes(bytes(max(0, usage.free - room)))
    try:
        yield {}
    finally:
        ballast.unlink()
