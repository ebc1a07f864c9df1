"""Errors that a user can act on. Each message gives the cause and the remedy."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec


class ManyturnError(Exception):
    """A problem the user can act on; the command line prints it without a traceback."""


class InputError(ManyturnError, ValueError):
    """A file, spec or argument is wrong."""


class NotApplicableError(InputError):
    """A protocol cannot be played on a task; the message says what the task lacks."""


class ModelError(ManyturnError):
    """A call failed for a reason outside the model. Its episode is left unscored."""


class ContextOverflowError(ModelError):
    """The conversation no longer fits the model. This is an outcome, and is scored."""


class FatalError(ManyturnError):
    """No further episode can succeed (a wrong key, a full disk), so the whole run stops."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the known word nearest to `word`, or else all of them."""
    names = sorted(known)
    if nearest := get_close_matches(word.lower(), names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(names)}." if names else "It takes none."


def describe(error: BaseException) -> str:
    """One line about any exception; foreign ones are named, since their text may be empty."""
    if isinstance(error, ManyturnError):
        return str(error)
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def missing_extra(feature: str, extra: str, error: ImportError) -> InputError:
    """The error to raise when `feature` needs an optional dependency."""
    return InputError(
        f"{feature} needs {error.name or 'a package'}, which is not installed. "
        f"In your clone of manyturn, run: pip install -e '.[{extra}]'"
    )


def need_extra(feature: str, extra: str, *packages: str) -> None:
    """Refuse `feature` unless these packages are installed. None of them is imported."""
    for package in packages:
        if find_spec(package) is None:
            raise missing_extra(feature, extra, ImportError(name=package))


def newer_format(path: object, version: int, latest: int) -> InputError:
    """The error to raise for a file that a later release wrote."""
    return InputError(
        f"{path} has format {version}, and this manyturn reads up to {latest}. "
        "Upgrade manyturn to open it."
    )
