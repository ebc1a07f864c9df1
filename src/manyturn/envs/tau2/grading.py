"""The checks of a `tau2` task. Its score is 1 if every one is met in full."""

from statistics import fmean

from manyturn.core.episodes import SUCCESS, Score
from manyturn.core.errors import ManyturnError
from manyturn.core.hashing import digest
from manyturn.envs.dialogue import Dialogue
from manyturn.envs.tau2.case import Action, Basis, Case, Function
from manyturn.envs.tau2.world import require
from manyturn.envs.tools.desk import Desk
from manyturn.envs.users.cues import spoken
from manyturn.scorers.actions.trace import Made

_METRICS: dict[Basis, str] = {
    "DB": "state_correct",
    "ENV_ASSERTION": "env_assertions_met",
    "ACTION": "actions_made",
    "COMMUNICATE": "info_given",
    "NL_ASSERTION": "nl_assertions_met",
}


async def grade(case: Case, chat: Dialogue, desk: Desk, gold_state: str | None) -> Score:
    criteria = case.criteria

    async def share_met(check: Basis) -> float:
        match check:
            case "DB":
                return float(digest(desk.state()) == gold_state)
            case "ENV_ASSERTION":
                return fmean([await _holds(each, desk) for each in criteria.env_assertions or ()])
            case "ACTION":
                made = [Made(each.name, each.arguments) for each in case.start.past_calls()]
                made += desk.made
                return fmean(any(_is(a, call) for call in made) for a in criteria.actions or ())
            case "COMMUNICATE":
                said = [_plain(spoken(each)) for each in chat.messages if each.role == "assistant"]
                due = map(_plain, criteria.communicate_info or ())
                return fmean(any(info in text for text in said) for info in due)
            case "NL_ASSERTION":
                return (await chat.grade()).value

    shares = {check: await share_met(check) for check in criteria.checks()}
    unmet = [check for check, share in shares.items() if share < SUCCESS]
    metrics = {_METRICS[check]: share for check, share in shares.items()}
    return Score(float(not unmet), unmet or None, metrics)


async def _holds(assertion: Function, desk: Desk) -> bool:
    said = await require(desk, assertion.func_name, assertion.arguments)
    if said not in ("true", "false"):
        raise ManyturnError(f"{assertion.func_name} gave {said[:80]!r}. Return True or False.")
    return (said == "true") == assertion.assert_value


def _is(action: Action, call: Made) -> bool:
    """Without `compare_args`, the benchmark compares the arguments that the call itself gave."""
    keys = call.arguments if action.compare_args is None else action.compare_args
    return (
        call.name == action.name
        and not call.failed
        and all(call.arguments.get(key, ...) == action.arguments.get(key, ...) for key in keys)
    )


def _plain(text: str) -> str:
    return text.lower().replace(",", "")
