"""Finding and running the user's own Python: `py:FILE_OR_MODULE:ATTRIBUTE`."""

import ast
import asyncio
import contextlib
import importlib
import inspect
import re
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from manyturn.core.errors import InputError, ModelError, describe, suggest
from manyturn.core.hashing import digest

MODULE_PREFIX = "_manyturn_user_"

LOADED: dict[str, Path] = {}
"""The files that were run, by the words that named them."""
COPIES: dict[str, Path] = {}
"""Files to run in place of those, on a machine that lacks them."""


@dataclass(frozen=True, slots=True)
class UserCode:
    """An object from the user's code, with a hash of the source that defines it."""

    value: Any
    revision: str


def load_user_code(target: str) -> UserCode:
    """Import `FILE_OR_MODULE:ATTRIBUTE`. This runs the file."""
    match = re.fullmatch(r"(.+):([\w.]+)", target)
    if not match:
        raise InputError(f"Say what to take from {target!r}, as in py:{target}:my_function")
    source, attribute = match.groups()
    is_file = source.endswith(".py") or "/" in source or "\\" in source
    path = COPIES.get(source) or Path(source).expanduser().resolve()
    if is_file and not path.is_file():
        raise InputError(f"There is no file {source}. Check the path in py:{target}")
    try:
        module = _run_file(path) if is_file else _import_module(source)
    except (Exception, SystemExit) as error:
        raise InputError(f"Could not load {source}: {describe_user_error(error)}") from error
    if is_file:
        LOADED[source] = path
    value: Any = module
    for name in attribute.split("."):
        if not hasattr(value, name):
            public = [known for known in dir(value) if not known.startswith("_")]
            raise InputError(f"{source} has no {attribute!r}. {suggest(name, public)}")
        value = getattr(value, name)
    file = getattr(module, "__file__", None)
    return UserCode(value, digest(attribute, _source_hashes(Path(file)) if file else source))


def describe_user_error(error: BaseException) -> str:
    """An exception from the user's code, with the line of theirs that it last passed."""
    ours = str(Path(__file__).parents[1])
    foreign = (ours, "<", sys.prefix + "/lib", sys.base_prefix + "/lib")
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if not frame.filename.startswith(foreign)]
    where = f" ({Path(theirs[-1].filename).name}, line {theirs[-1].lineno})" if theirs else ""
    return describe(error) + where


async def call_user_code(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a sync or async function without holding up other conversations."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    future: Future[Any] = Future()

    def work() -> None:
        if not future.set_running_or_notify_cancel():
            return
        try:
            future.set_result(function(*args, **kwargs))
        except (SystemExit, StopIteration) as error:
            future.set_exception(RuntimeError(f"it raised {error!r}"))
        except BaseException as error:
            future.set_exception(error)

    # Not a pool: Python waits for a pool's threads at exit, so a stuck app would block Ctrl-C.
    threading.Thread(target=work, daemon=True).start()
    result = await asyncio.wrap_future(future)
    return await result if inspect.isawaitable(result) else result


async def ask_user_code(name: str, function: Callable[..., Any], /, *args: Any, **more: Any) -> Any:
    """Call a function that stands in for a model, so that its failure is a model's."""
    try:
        return await call_user_code(function, *args, **more)
    except Exception as error:
        raise ModelError(f"{name} raised {describe_user_error(error)}") from error


def _run_file(path: Path) -> ModuleType:
    """Run a file once for each version of its source, so that its parts share their globals."""
    name = MODULE_PREFIX + digest(str(path), _source_hashes(path))
    if name not in sys.modules:
        root = _import_root(path.parent)
        _add_to_path(path.parent)
        _add_to_path(root)
        if str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))
        module = sys.modules[name] = ModuleType(name)
        module.__package__ = ".".join(path.parent.relative_to(root).parts)
        module.__file__ = str(path)
        try:
            # Compiled here, as cached bytecode misses an edit made within the same second.
            exec(compile(path.read_bytes(), path, "exec"), module.__dict__)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _import_root(folder: Path) -> Path:
    """The folder itself, or if it is a package, the folder that its name is imported from."""
    outside = (each for each in (folder, *folder.parents) if not (each / "__init__.py").is_file())
    return next(outside, folder)


def _import_module(name: str) -> ModuleType:
    _add_to_path(Path.cwd())
    return importlib.import_module(name)


def _add_to_path(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))


def _source_hashes(path: Path) -> list[str]:
    return sorted(map(digest, sources(path).values()))


def sources(path: Path) -> dict[Path, bytes]:
    """A file, and the files beside it that it imports, directly or not."""
    found: dict[Path, bytes] = {}
    waiting = [path]
    while waiting:
        file = waiting.pop()
        if file not in found and file.is_file():
            source = found[file] = file.read_bytes()
            with contextlib.suppress(SyntaxError, ValueError):
                waiting += _imported_files(ast.parse(source), file, path.parent)
    return found


def _imported_files(tree: ast.AST, file: Path, root: Path) -> Iterator[Path]:
    roots = list(dict.fromkeys([root, _import_root(root), Path.cwd()]))
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            bases, names = roots, [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            bases = list(file.parents[node.level - 1 : node.level]) or roots
            names = [f"{node.module or ''}.{alias.name}" for alias in node.names]
        else:
            continue
        for base in bases:
            for name in names:
                folder = base
                for part in filter(None, name.split(".")):
                    yield folder / f"{part}.py"
                    folder /= part
                    yield folder / "__init__.py"
