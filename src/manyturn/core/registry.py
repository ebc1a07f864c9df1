"""From a spec to the part that it names: built in, registered, installed, or the user's own.

A factory's signature is its whole declaration. A positional-only parameter takes the spec's
target. Parameters that the registry names as `given` are supplied by the caller. The rest are the
spec's options, converted to their annotated types.
"""

import inspect
import re
import typing
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import msgspec

from manyturn.core.errors import InputError, describe, suggest
from manyturn.core.hashing import digest
from manyturn.core.specs import Spec, parse_spec, spec_name, split_outside_brackets
from manyturn.core.usercode import load_user_code

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

TRAINING_KINDS = ("samplers", "rewards", "filters", "estimators", "losses")
KINDS = ("models", "tasks", "protocols", "tools", "contexts", "scorers", "voices", *TRAINING_KINDS)

T = TypeVar("T")
Factory = TypeVar("Factory", bound=Callable[..., Any])

_registered: dict[str, dict[str, Callable[..., Any]]] = defaultdict(dict)


def register(kind: str, name: str) -> Callable[[Factory], Factory]:
    """Decorate a factory so that specs can name it: `@register("scorers", "rhymes")`."""
    kind = parse_kind(kind)
    if not re.fullmatch(r"[A-Za-z][\w-]+", name):
        raise InputError(f"{name!r} cannot name a part. Use two or more letters, digits or dashes.")

    def add(factory: Factory) -> Factory:
        _registered[kind][name] = factory
        return factory

    return add


def registered() -> list[tuple[str, str, Callable[..., Any]]]:
    """The kind, name and factory of all that `register` was given."""
    return [(kind, *each) for kind, parts in _registered.items() for each in parts.items()]


def parse_kind(word: str, kinds: Sequence[str] = KINDS) -> str:
    """The kind of part that `word` names, in the singular or the plural."""
    for ending in ("", "s", "es"):
        if (kind := word.lower() + ending) in kinds:
            return kind
    raise InputError(f"There is no kind of part called {word!r}. {suggest(word, kinds)}")


@dataclass(frozen=True, slots=True)
class Part(Generic[T]):
    """A checked spec, ready to be built any number of times."""

    spec: str
    factory: Callable[..., T]
    target: tuple[str, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    wants: tuple[str, ...] = ()
    revision: str = ""
    """A hash of the source, if the factory is the user's own."""

    def build(self, **given: Any) -> T:
        """Call the factory with its options, and with those of `given` that it asks for."""
        wanted = {name: given[name] for name in self.wants}
        return self.factory(*self.target, **wanted, **self.options)


@dataclass(frozen=True, slots=True)
class Registry(Generic[T]):
    """The parts of one kind. Unless `py` is built in, a `py:` spec names a factory."""

    kind: str
    builtin: Mapping[str, Callable[..., T]]
    given: tuple[str, ...] = ()

    def names(self) -> list[str]:
        """Every name that a spec may use, the built-in ones first."""
        return list(dict.fromkeys([*self.builtin, *_registered[self.kind], *_installed(self.kind)]))

    def knows(self, spec: str) -> bool:
        """Whether the spec names a part, as opposed to a file."""
        name = spec_name(spec)
        return name == "py" or name in self.builtin or name in self.names()

    def factory(self, name: str) -> Callable[..., T]:
        """The factory that goes by this name."""
        if found := _registered[self.kind].get(name) or self.builtin.get(name):
            return found
        if name not in _installed(self.kind):
            if {each.strip() for each in name.split(",")} <= set(self.names()):
                raise InputError(f"{name!r} names several {self.kind}. Give each its own flag.")
            raise InputError(
                f"{name!r} is not among the {self.kind}. {suggest(name, self.names())}"
            )
        try:
            loaded: Callable[..., T] = _installed(self.kind)[name].load()
        except Exception as error:
            raise InputError(
                f"The package that provides {name!r} failed to load ({describe(error)}). "
                "Reinstall or remove it."
            ) from error
        return loaded

    def options(self, factory: Callable[..., T]) -> dict[str, inspect.Parameter]:
        """The parameters of a factory that a spec may set by name."""
        return {
            name: parameter
            for name, parameter in inspect.signature(factory).parameters.items()
            if name not in self.given
            and parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        }

    def catalogue(self) -> list[dict[str, Any]]:
        """Each part's name, summary, and options with their defaults, as JSON."""
        entries = []
        for name in self.names():
            try:
                factory = self.factory(name)
            except InputError as error:  # One broken package must not hide the rest.
                entries.append({"name": name, "summary": str(error), "options": {}})
                continue
            defaults = {
                key: None if parameter.default is parameter.empty else parameter.default
                for key, parameter in self.options(factory).items()
            }
            options = msgspec.to_builtins(defaults, enc_hook=str)
            entries.append({"name": name, "summary": summary(factory), "options": options})
        return entries

    def find(self, text: str) -> Part[T]:
        """Check a spec against its factory. A `py:` spec runs its file."""
        spec, revision = parse_spec(text), ""
        if spec.name == "py" and "py" not in self.builtin:
            code = load_user_code(spec.target or "FILE.py")
            if not callable(code.value):
                raise InputError(f"{text} is not a function or a class. Name one that is.")
            factory, revision, spec = code.value, code.revision, Spec(text, None, spec.options)
        else:
            factory = self.factory(spec.name)
            revision = "" if factory is self.builtin.get(spec.name) else _source_hash(factory)
        parameters = inspect.signature(factory).parameters
        targets = [each for each in parameters.values() if each.kind is each.POSITIONAL_ONLY]
        options = self.options(factory)
        if targets and targets[0].default is targets[0].empty and not spec.target:
            raise InputError(f"{text!r} is incomplete. {summary(factory)}")
        if spec.target is not None and not targets:
            raise InputError(
                f"In {text!r}, {spec.target!r} is not key=value. "
                f"The options of {spec.name} are: {', '.join(options) or 'none'}."
            )
        return Part(
            text.strip(),
            factory,
            (spec.target,) if spec.target else (),
            _typed_options(spec, factory, options),
            tuple(name for name in self.given if name in parameters),
            revision,
        )


def _source_hash(factory: Callable[..., Any]) -> str:
    try:
        return digest(inspect.getsource(factory))
    except (OSError, TypeError):  # Typed at a prompt, or compiled.
        return ""


def summary(factory: Callable[..., Any]) -> str:
    """The first paragraph of a factory's docstring, on one line."""
    return " ".join((inspect.getdoc(factory) or "").partition("\n\n")[0].split())


def _typed_options(
    spec: Spec, factory: Callable[..., Any], options: Mapping[str, inspect.Parameter]
) -> dict[str, Any]:
    for key in spec.options:
        if key not in options:
            raise InputError(f"{spec.name} has no option {key!r}. {suggest(key, options)}")
    for key, parameter in options.items():
        if parameter.default is parameter.empty and key not in spec.options:
            raise InputError(f"{spec.name} needs the option {key}. Add {key}=VALUE to the spec.")
    hints = _type_hints(factory) if spec.options else {}
    typed = {}
    for key, text in spec.options.items():
        default = options[key].default
        hint = hints.get(key, type(default) if isinstance(default, int | float) else str)
        is_list = typing.get_origin(hint) in (tuple, list)
        try:
            value = split_outside_brackets(text, ",") if is_list else text
            typed[key] = msgspec.convert(value, hint, strict=False)
        except msgspec.ValidationError as error:
            choices = [
                str(choice)
                for each in (hint, *typing.get_args(hint))  # It may be optional.
                if typing.get_origin(each) is typing.Literal
                for choice in typing.get_args(each)
            ]
            expected = str(error).partition(", got")[0].replace("`", "")
            remedy = suggest(text, choices) if choices else f"{expected}."
            raise InputError(f"{spec.name} cannot take {key}={text}. {remedy}") from error
    return typed


def _type_hints(factory: Callable[..., Any]) -> dict[str, Any]:
    function = factory.__init__ if inspect.isclass(factory) else factory
    try:
        return typing.get_type_hints(function, include_extras=True)
    except (NameError, TypeError):  # Types imported for a checker only; defaults then tell.
        return {}


@cache
def _installed(kind: str) -> dict[str, "EntryPoint"]:
    from importlib.metadata import entry_points

    return {point.name: point for point in entry_points(group=f"manyturn.{kind}")}
