"""The multi-turn entries of the Berkeley Function Calling Leaderboard (Patil et al., 2025)."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, TypeAlias, get_args

import msgspec
from msgspec import Struct

from manyturn.core.errors import InputError
from manyturn.core.messages import Json
from manyturn.core.tasks import Task
from manyturn.envs.bfcl.entry import Entry, Function, Gold, Turn
from manyturn.envs.bfcl.notation import Written, named, parse_call, standard
from manyturn.envs.bfcl.services import MODULES, Services, methods, require_package
from manyturn.suites.reading import read_suite
from manyturn.suites.sources import Source, find_file, locate

Kind: TypeAlias = Literal["base", "miss_func", "miss_param", "long_context"]

_REVISION = "6ea57973c7a6097fd7c5915698c54c17c5b1b6c8"
_DATA = "berkeley-function-call-leaderboard/bfcl_eval/data"
_ID = re.compile(rf"multi_turn_({'|'.join(get_args(Kind))})_(.+)")
_HANDOVER = "You have more tools now. Please try that again."
_LIMITS = "limits:calls=100,output_chars=1000000"  # Long results are the point of long_context.


class _Said(Struct):
    role: Literal["user"]
    content: str


class _Question(Struct):
    id: str
    question: list[list[_Said]]
    initial_config: dict[str, dict[str, Json]]
    involved_classes: list[str]
    missed_function: dict[int, tuple[str, ...]] = {}


class _Answer(Struct):
    id: str
    ground_truth: list[list[str]]


def bfcl(
    *, path: str | None = None, kind: Literal[Kind, "all"] = "base", services: bool = True
) -> list[Task]:
    """BFCL's multi-turn tool use, on the simulated services of the package bfcl-eval."""
    if services:
        require_package()
    names = [_file_name(each) for each in (get_args(Kind) if kind == "all" else [kind])]
    beside = [f"possible_answer/{name}" for name in names] + list(map(_schema_name, MODULES))
    files = (f"{_DATA}/{name}" for name in names + beside)
    place = locate(Source("ShishirPatil/gorilla", _REVISION, *files), path)
    found = dict.fromkeys(find_file(place, f"{_DATA}/{name}") for name in names)
    return [task for file in found for task in _read(file, services=services)]


def _file_name(kind: str) -> str:
    return f"BFCL_v4_multi_turn_{kind}.json"


def _schema_name(service: str) -> str:
    return f"multi_turn_func_doc/{MODULES[service]}.json"


def _read(file: Path, *, services: bool) -> list[Task]:
    """Read once to learn which other files it needs, so that their faults are named as theirs."""
    wanted = "a BFCL_v4_multi_turn file"
    questions = read_suite(file, _Question, _checked, wanted)
    answers: dict[str, list[list[Written]]] = {}
    for kind in sorted({_kind_and_number(each)[0] for each in questions}):
        key = _beside(file, f"possible_answer/{file.name}", f"possible_answer/{_file_name(kind)}")
        answers.update(read_suite(key, _Answer, _parsed, "BFCL's possible answers"))
    schemas = {
        name: read_suite(_beside(file, _schema_name(name)), Function, standard, "BFCL's schemas")
        for name in sorted({name for each in questions for name in each.involved_classes})
    }

    def task(question: _Question) -> Task:
        if question.id not in answers:
            raise ValueError(f"possible_answer has nothing for {question.id}")
        functions = {f.name: f for name in question.involved_classes for f in schemas[name]}
        order = _parameters(functions, question.involved_classes if services else [])
        gold = [tuple(named(each, order) for each in turn) for turn in answers[question.id]]
        settings = {n: question.initial_config.get(n, {}) for n in question.involved_classes}
        kind, number = _kind_and_number(question)
        turns = _turns(question, gold, functions)
        entry = Entry(kind, turns, tuple(functions.values()), settings if services else None)
        if services:
            Services(entry)  # So that settings which they cannot start from are refused now.
        return Task(
            question.id,
            cluster=number,  # The four kinds are variations on the same conversations.
            meta={"bfcl": msgspec.to_builtins(entry)},
            protocol="bfcl" if services else "bfcl-unofficial",
            tools=f"bfcl+{_LIMITS}",
        )

    return read_suite(file, _Question, task, wanted)


def _beside(file: Path, *names: str) -> Path:
    if found := next(
        (file.parent / name for name in names if (file.parent / name).is_file()), None
    ):
        return found
    raise InputError(
        f"{file} needs {names[-1]} beside it. Give path= all of bfcl_eval/data, or leave it out "
        "to download the data."
    )


def _checked(question: _Question) -> _Question:
    _kind_and_number(question)
    if not question.involved_classes or set(question.involved_classes) - MODULES.keys():
        raise ValueError(f"involved_classes must be among {', '.join(MODULES)}")
    return question


def _kind_and_number(question: _Question) -> tuple[str, str]:
    if not (found := _ID.fullmatch(question.id)):
        raise ValueError(
            f"its id is not multi_turn_KIND_N, with one of {', '.join(get_args(Kind))}"
        )
    return found[1], found[2]


def _parameters(functions: Mapping[str, Function], services: list[str]) -> dict[str, list[str]]:
    """Each tool's in order: as its service has them, since a schema may list them otherwise."""
    if not services:
        return {name: list(each.parameters["properties"]) for name, each in functions.items()}
    real = {name: each for service in services for name, each in methods(service).items()}
    if unknown := functions.keys() - real.keys():
        raise ValueError(f"the installed services have no method {min(unknown)!r}")
    return {name: list(real[name].parameters)[1:] for name in functions}


def _turns(
    question: _Question, gold: list[tuple[Gold, ...]], functions: Mapping[str, Function]
) -> tuple[Turn, ...]:
    missed = question.missed_function
    if len(gold) != len(question.question) or not any(gold):
        raise ValueError("its answer needs a list for each turn, and a call in one of them")
    if missed.keys() != {at for at, said in enumerate(question.question) if not said}:
        raise ValueError("missed_function must be keyed by its empty turns, counted from 0")
    if unknown := {name for names in missed.values() for name in names} - functions.keys():
        raise ValueError(f"missed_function names {min(unknown)!r}, which is none of its tools")
    return tuple(
        Turn("\n\n".join(each.content for each in said) or _HANDOVER, gold[at], missed.get(at, ()))
        for at, said in enumerate(question.question)
    )


def _parsed(answer: _Answer) -> tuple[str, list[list[Written]]]:
    return answer.id, [list(map(parse_call, turn)) for turn in answer.ground_truth]
