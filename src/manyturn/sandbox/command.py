"""The command line that starts a sandbox: what it can see, and whose rights it has."""

import json
import os
import shutil
import site
import stat
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from manyturn.core.errors import ManyturnError

MAX_PROCESSES = 16
SCRATCH_MB = 64

ENVIRONMENT = {
    "PATH": "/usr/bin:/bin",
    "HOME": "/tmp",
    "PYTHONUTF8": "1",
    "PYTHONHASHSEED": "0",  # A replay then meets the items of a set in the same order.
    "MALLOC_ARENA_MAX": "1",  # An arena for each thread would use up the address space.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}

GUEST = Path(__file__).resolve().parent / "guest"
_INSIDE = Path("/run/manyturn/guest")
_START = "import sys; sys.path.insert(0, sys.argv.pop()); from guest.boot import main; main()"
_NOBODY = 65534

# Not all of /usr, since projects are often kept in /usr/src and /usr/share.
_SYSTEM = (
    *("/usr/bin", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/usr/share/zoneinfo"),
    *("/bin", "/lib", "/lib64", "/etc/ld.so.cache", "/etc/alternatives", "/nix/store"),
)


class SandboxError(ManyturnError):
    """The sandbox failed, which says nothing of the code in it. The episode is left unscored."""


@dataclass(frozen=True, slots=True)
class Limits:
    """What one piece of work may use."""

    seconds: float = 5.0
    """Of a processor. By the clock it may take three times as long."""
    memory_mb: int = 1024


def unconfined_command(program: str, limits: Limits) -> list[str]:
    """Python alone, with those limits that need no namespace."""
    return _python(program, limits, confined=False)


def confined_command(program: str, limits: Limits) -> list[str]:
    """Python inside bubblewrap."""
    bwrap, size = _find("bwrap"), str(SCRATCH_MB << 20)
    command = [bwrap, "--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"]
    command += ["--die-with-parent", "--new-session", "--as-pid-1", "--hostname", "sandbox"]
    command += ["--proc", "/proc", "--dev", "/dev"]
    command += ["--size", size, "--tmpfs", "/tmp", "--size", size, "--tmpfs", "/dev/shm"]
    command += [*_binds(_visible()), "--ro-bind", str(GUEST), str(_INSIDE)]
    # An installed manyturn holds what makes the answers of its own environments.
    if any(map((own := GUEST.parents[1]).is_relative_to, _visible())):
        command += ["--tmpfs", str(own), "--remount-ro", str(own)]
    command += ["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/tmp"]
    command += _python(program, limits, confined=True)
    return [*_as_nobody(bwrap), *command] if os.getuid() == 0 else command


def _as_nobody(bwrap: str) -> list[str]:
    """Root is exempt from the limit on processes, and owns the devices, even in a namespace."""
    setpriv = _find("setpriv")
    drop = [setpriv, f"--reuid={_NOBODY}", f"--regid={_NOBODY}", "--clear-groups"]
    needed = _outermost([*_visible(), GUEST, Path(bwrap), Path(setpriv)])
    if all(folder.stat().st_mode & stat.S_IXOTH for path in needed for folder in path.parents):
        return drop
    # Python is in a closed folder such as /root. An outer layer offers it on an open path.
    folders = dict.fromkeys(folder for path in needed for folder in reversed(path.parents))
    outer = [bwrap, "--die-with-parent", "--dev", "/dev", "--bind", "/proc", "/proc"]
    outer += [word for folder in (*folders, "/tmp") for word in ("--dir", str(folder))]
    return [*outer, *_binds(needed), "--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID", *drop]


def _python(program: str, limits: Limits, *, confined: bool) -> list[str]:
    most = {
        "RLIMIT_AS": limits.memory_mb << 20,
        "RLIMIT_FSIZE": SCRATCH_MB << 20,
        "RLIMIT_NOFILE": 64,
        "RLIMIT_CORE": 0,
    }
    # Outside a namespace, this one would count all of the user's processes.
    most |= {"RLIMIT_NPROC": MAX_PROCESSES} if confined else {}
    packages = list(map(str, _packages()))
    settings = {"program": program, "confined": confined, "limits": most, "packages": packages}
    folder = (_INSIDE if confined else GUEST).parent
    # -S leaves .pth files unread, and with them the editable installs of the user's projects.
    return [str(_interpreter()), "-BPSs", "-c", _START, json.dumps(settings), str(folder)]


def _find(program: str) -> str:
    if not (found := shutil.which(program)):
        raise SandboxError(f"{program} is not installed")
    return str(Path(found).resolve())


@cache
def _interpreter() -> Path:
    """The real one, since a virtual environment may lie inside the user's project."""
    return Path(getattr(sys, "_base_executable", sys.executable)).resolve()


@cache
def _packages() -> tuple[Path, ...]:
    folders = site.getsitepackages() + [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE)
    return tuple(Path(folder).resolve() for folder in folders if Path(folder).is_dir())


@cache
def _visible() -> tuple[Path, ...]:
    prefixes = {Path(sys.base_prefix).resolve(), Path(sys.base_exec_prefix).resolve()}
    libraries = [prefix / name for prefix in prefixes for name in ("lib", sys.platlibdir)]
    return _outermost([*map(Path, _SYSTEM), _interpreter(), *libraries, *_packages()])


def _outermost(paths: list[Path]) -> tuple[Path, ...]:
    present = {path for path in paths if path.exists()}
    return tuple(sorted(path for path in present if present.isdisjoint(path.parents)))


def _binds(paths: tuple[Path, ...]) -> list[str]:
    return [word for path in paths for word in ("--ro-bind", str(path), str(path))]
