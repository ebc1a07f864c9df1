"""The user's files and environment variables that a worker on another machine needs."""

import ast
import contextlib
import importlib
import os
import re
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from manyturn.core import usercode
from manyturn.core.errors import InputError

MAX_DATA_FILE_BYTES = 20 * 2**20
MAX_BYTES = 200 * 2**20

_INSTALLED = tuple(
    os.path.join(folder, "")  # noqa: PTH118  With a separator at its end.
    for folder in (sysconfig.get_path("stdlib"), Path(usercode.__file__).parents[1])
)
_PACKAGES = re.compile(r"[\\/](site|dist)-packages\b")
_DATABASES = (".db", ".sqlite", ".sqlite3")
_PROVIDERS: dict[str, str | tuple[str, ...]] = {
    "openai": "OPENAI_",
    "anthropic": "ANTHROPIC_",
    "openrouter": "OPENROUTER_",
    "ollama": "OLLAMA_HOST",
    "gemini": ("GEMINI_", "GOOGLE_API_KEY"),
    "hf": "HF_TOKEN",
}
_OF_THE_MACHINE = re.compile(
    r"HOME|HOSTNAME|HF_HOME|LANG|PATH|PWD|SHELL|TE?MP(DIR)?|USER|VIRTUAL_ENV|.*_(PROXY|THREADS)"
    r"|(CUDA_|LC_|LD_|PYTHON|RAY_|XDG_).*",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class Luggage:
    """All paths are the driver's."""

    folder: Path
    import_path: list[Path]
    code: dict[Path, bytes]
    data: dict[Path, bytes]
    named: dict[str, Path]
    packed_at: float


class Packing:
    """Reads each file once, so every worker gets the same, even if it is edited meanwhile."""

    def __init__(self) -> None:
        self._code: dict[Path, bytes] = {}
        self._data: dict[Path, bytes] = {}
        self._words: set[str] = set()
        self._providers: set[str] = set()
        self._started = time.time()

    def pack(self, specs: Iterable[str]) -> Luggage:
        """The user's modules that are loaded, those that they import, and the files they name."""
        for spec in specs:
            words = re.findall(r"\w+", spec)
            self._words.update(words)
            self._providers.update(_PROVIDERS.keys() & words)
            for name in {*re.split(r"[,=:+\[\]]", spec), *re.split(r"[,=:+\[\]\s]", spec)}:
                self._add_named(name, [Path.cwd()])
        for path in _own_modules():
            self._add_code(path)
        if (size := sum(map(len, (self._code | self._data).values()))) > MAX_BYTES:
            raise InputError(
                f"Your code and the files that it names make {size >> 20} MB, and workers are sent "
                f"at most {MAX_BYTES >> 20}. Put the data on each machine, under an absolute path."
            )
        import_path = [Path(each).resolve() for each in sys.path if _is_own(each)]
        code, data = dict(self._code), dict(self._data)
        return Luggage(Path.cwd(), import_path, code, data, dict(usercode.LOADED), self._started)

    def variables(self) -> dict[str, str]:
        """Those that a spec or the code names, and those of the providers that they mention."""
        return {
            name: value
            for name, value in os.environ.items()
            if (name in self._words and not _OF_THE_MACHINE.fullmatch(name))
            or any(name.startswith(_PROVIDERS[each]) for each in self._providers)
        }

    def _add_code(self, path: Path) -> None:
        for file, source in ({} if path in self._code else usercode.sources(path)).items():
            if file not in self._code:
                self._code[file] = source
                self._providers.update(each for each in _PROVIDERS if _mentions(source, each))
                for text in _strings(source):
                    self._words.add(text)
                    self._add_named(text, [file.parent, Path.cwd()])

    def _add_named(self, name: str, folders: Iterable[Path]) -> None:
        for folder in folders:
            with contextlib.suppress(OSError, ValueError):  # Most words are no file's name.
                path = Path(os.path.normpath(folder / name))
                if Path(name).is_absolute() or path in self._data or not _may_travel(path):
                    continue
                if path.suffix == ".py":
                    self._add_code(path)
                else:
                    self._data[path] = path.read_bytes()


class Quarters:
    """Where a worker has the user's files: in their own place if that is shared, else in a copy."""

    def __init__(self) -> None:
        self._copy: tempfile.TemporaryDirectory[str] | None = None

    def unpack(self, luggage: Luggage) -> None:
        if self._copy or not _is_here(luggage):
            self._copy = self._copy or tempfile.TemporaryDirectory(prefix="manyturn-files-")
            self._place(luggage.folder).mkdir(parents=True, exist_ok=True)
            for path, content in (luggage.code | luggage.data).items():
                if not (copy := self._place(path)).exists():
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    copy.write_bytes(content)
        named = {str(path): path for path in luggage.code} | luggage.named
        usercode.COPIES.update({name: self._place(path) for name, path in named.items()})
        os.chdir(self._place(luggage.folder))
        for folder in luggage.import_path:
            if (entry := str(self._place(folder))) not in sys.path:
                # Ray puts the driver's folder first, and here that may hold other versions.
                sys.path.insert(0 if str(folder) in sys.path else len(sys.path), entry)
        importlib.invalidate_caches()

    def close(self) -> None:
        if self._copy:
            self._copy.cleanup()

    def _place(self, path: Path) -> Path:
        return Path(self._copy.name, *path.parts[1:]).resolve() if self._copy else path


def _is_here(luggage: Luggage) -> bool:
    """Data may have changed since, as a log that other workers write does, but not be stale."""
    try:
        same_code = all(path.read_bytes() == source for path, source in luggage.code.items())
        same_data = all(
            path.stat().st_mtime >= luggage.packed_at or path.read_bytes() == content
            for path, content in luggage.data.items()
        )
        return same_code and same_data and luggage.folder.is_dir()
    except OSError:
        return False


def _own_modules() -> Iterator[Path]:
    for module in list(sys.modules.values()):
        file = getattr(module, "__dict__", {}).get("__file__")  # A lazy module would import itself.
        if isinstance(file, str) and file.endswith(".py") and _is_own(file):
            yield Path(file).resolve()


def _is_own(path: str) -> bool:
    return not (f"{path}{os.sep}".startswith(_INSTALLED) or _PACKAGES.search(path))


def _may_travel(path: Path) -> bool:
    """Hidden files hold keys. A copy of a database would be torn, and then part from the rest."""
    if not path.is_file() or path.name.startswith(".") or path.suffix in _DATABASES:
        return False
    return path.stat().st_size <= MAX_DATA_FILE_BYTES and not Path(f"{path}-wal").exists()


def _mentions(source: bytes, provider: str) -> bool:
    return bool(re.search(rb"(?<![a-z])%b(?![a-z])" % provider.encode(), source, re.IGNORECASE))


def _strings(source: bytes) -> set[str]:
    try:
        constants = (each for each in ast.walk(ast.parse(source)) if isinstance(each, ast.Constant))
        values = (each.value for each in constants)
        return {value for value in values if isinstance(value, str) and 0 < len(value) < 256}
    except (SyntaxError, ValueError):
        return set()
