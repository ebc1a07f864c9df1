"""The task files of τ²-bench (Barres et al., 2025). The tools of a domain come from --tools."""

from pathlib import Path
from typing import Literal

import msgspec

from manyturn.core.errors import InputError, suggest
from manyturn.core.messages import Json
from manyturn.core.tasks import Task
from manyturn.envs.tau2.case import Case
from manyturn.envs.tau2.databases import find_databases, read_file, read_object
from manyturn.suites.reading import note_skipped, read_suite
from manyturn.suites.sources import Source, find_file, locate

_REVISION = "a2c024725189473d2d7cea3a5cfdbcc67478e41f"
_FILES = {
    "mock": ("policy.md", "db.json", "user_db.json"),
    "airline": ("split_tasks.json", "policy.md", "db.json"),
    "retail": ("split_tasks.json", "policy.md", "db.json"),
    "telecom": (
        *("split_tasks.json", "main_policy.md", "tech_support_manual.md"),
        *("db.toml", "user_db.toml"),
    ),
}
_POLICIES = (("policy.md",), ("main_policy.md", "tech_support_manual.md"))
_ROLE = (
    "You work in customer service. Help the customer as far as the policy below allows, and keep "
    "to it. In each reply, either write to the customer or call tools: the customer does not see "
    "what you write beside a call."
)
_LIMITS = "limits:steps=100,calls=100,output_chars=1000000"
_UNJUDGED = "that only a judge can check (add judge=[MODEL])"
_EMPTY = "with nothing to check"


def tau2(
    *,
    path: str | None = None,
    domain: Literal["mock", "airline", "retail", "telecom"] = "mock",
    split: str | None = None,
    judge: str | None = None,
) -> list[Task]:
    """τ²-bench's customer service, where the user has tools too. Needs --tools and --user."""
    folder = f"data/tau2/domains/{domain}"
    files = (f"{folder}/{name}" for name in ("tasks.json", *_FILES[domain]))
    place = locate(Source("sierra-research/tau2-bench", _REVISION, *files), path)
    file = find_file(place, f"{folder}/tasks.json", f"{folder}/tasks_small.json")
    cases = _in_split(read_suite(file, Case, _checked, "τ²-bench's tasks"), file, split)
    system, databases = f"{_ROLE}\n\n{_policy(file.parent)}", find_databases(file.parent)
    tasks, skipped = [], []
    for case in cases:
        checks = case.criteria.checks()
        judged = "NL_ASSERTION" in checks
        if not checks or (judged and not judge):
            skipped.append(_UNJUDGED if checks else _EMPTY)
            continue
        meta: dict[str, Json] = {"tau2": msgspec.to_builtins(case), "databases": databases}
        tasks.append(
            Task(
                str(case.id),
                scorer=f"judge:model=[{judge}],rubric=assertions" if judged else None,
                system=system,
                meta=meta | ({"checklist": case.criteria.nl_assertions} if judged else {}),
                protocol="tau2",
                tools=_LIMITS,
            )
        )
    note_skipped(file, f"{len(tasks)} task{'s' * (len(tasks) != 1)}", skipped)
    if not tasks:
        raise InputError(
            f"No task of {file} can be checked. Give them evaluation_criteria, "
            "and for nl_assertions add judge=[MODEL]."
        )
    return tasks


def _checked(case: Case) -> Case:
    case.start.past()
    if not case.user_scenario.text():
        raise ValueError("its user_scenario is empty")
    return case


def _in_split(cases: list[Case], file: Path, split: str | None) -> list[Case]:
    """Where there are splits, the published figures are those of `base`."""
    listing = file.with_name(f"split_{file.stem}.json")
    if not listing.is_file():
        if split:
            raise InputError(f"There is no {listing} to define {split!r}. Leave split= out.")
        return cases
    splits, name = read_object(listing), split or "base"
    if not isinstance(ids := splits.get(name), list):
        raise InputError(f"{listing} has no split {name!r}. {suggest(name, splits)}")
    wanted = set(map(str, ids))
    if not (chosen := [case for case in cases if str(case.id) in wanted]):
        raise InputError(f"No task of {file} is in the split {name!r}. Check {listing}.")
    return chosen


def _policy(folder: Path) -> str:
    for names in _POLICIES:
        if (folder / names[0]).is_file():
            return "\n\n".join(read_file(folder / name).strip() for name in names)
    raise InputError(
        f"{folder} has no policy.md or main_policy.md for the agent. Put one beside the tasks."
    )
