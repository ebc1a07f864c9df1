"""What a reader must know before trusting a report's figures."""

from collections import Counter
from collections.abc import Iterator, Sequence

from manyturn.analysis.arms import ArmResult
from manyturn.analysis.contrasts import Contrast, is_before_and_after
from manyturn.analysis.phrases import counted
from manyturn.core.specs import spec_name
from manyturn.envs.users.audit import FAULT_METRICS, REPAIRS

FEW_CLUSTERS = 20
_CONCAT_FLOOR = 0.8
_OUT_OF_REACH = 0.1
_CONTROLS = ("style=neutral", "style=correction")


def caveats(
    arms: Sequence[ArmResult], labels: Sequence[str], contrasts: Sequence[Contrast]
) -> Iterator[str]:
    """Each caveat as a sentence or two, the gravest first."""
    named = list(zip(arms, labels, strict=True))
    for result, label in named:
        if len(result.scored) < result.planned:
            yield incomplete(result, label)
    if unscored := [each for result in arms for each in result.unscored]:
        turns = sum(len(each.latencies_s) for each in unscored)
        yield (
            f"{counted(len(unscored), 'conversation')} with {counted(turns, 'turn')} recorded. "
            "Nothing has graded them yet, which is no error. To grade them: manyturn judge. "
            "To read them: manyturn view"
        )
    for result, label in named:
        if faults := _user_faults(result):
            yield f"{label}: {faults}"
        if result.has_canary:
            yield (
                f"{label}: tasks with no rule of their own were given a canary to keep. The score "
                "says whether it was kept, and not whether the task was solved."
            )
        if unchecked := result.guard_rates.get("guard_failure_rate"):
            yield f"{label}: the guard failed on {unchecked:.1%} of replies, which went unchecked."
        if cut := sum(each.prompt_cut for each in result.ran):
            yield (
                f"{label}: in {counted(cut, 'episode')} the conversation grew but the server's "
                "token count did not. It may be cutting prompts silently, which looks like "
                "forgetting. Raise its context length."
            )
    if shares := _shares([(label, result.figures["truncated_replies"]) for result, label in named]):
        trained = is_before_and_after([result.arm for result in arms])
        cap = "`max_tokens` in the recipe" if trained else "--max-tokens"
        yield f"Replies were cut off by the token cap ({shares}). Try a higher {cap}."
    overflows = [
        (label, result.figures["endings"].get("context_overflow", 0) / max(1, len(result.scored)))
        for result, label in named
    ]
    if shares := _shares(overflows):
        yield f"Conversations outgrew the context window ({shares}), and were scored as they stood."
    floored = [each.a for each in contrasts if _has_nothing_to_lose(arms, each)]
    for at in () if is_before_and_after([each.arm for each in arms]) else dict.fromkeys(floored):
        yield (
            f"{labels[at]} scores under {100 * _OUT_OF_REACH:.0f} even in one message, so little "
            "loss can show. If right replies were failed, as when the answer is a whole sentence, "
            "shorten the answers or name another --scorer. Otherwise use easier tasks."
        )
    for contrast in contrasts:
        protocols = arms[contrast.a].arm.protocol, spec_name(arms[contrast.b].arm.protocol)
        if protocols == ("full", "concat") and contrast.score_b < _CONCAT_FLOOR * contrast.score_a:
            yield (
                f"{labels[contrast.b]} keeps under {_CONCAT_FLOOR:.0%} of the full score, so the "
                "shards' wording costs points even in one message. Check that they hold every fact."
            )
    pushes = [result.arm.protocol for result in arms if result.arm.protocol.startswith("pushback")]
    if pushes and (lacking := [c for c in _CONTROLS if not any(c in push for push in pushes)]):
        flags = " ".join(f"--protocol pushback:{control}" for control in lacking)
        yield f"A flip rate means little without its controls. Add: {flags}"
    units = min((result.estimate.clusters for result in arms if result.estimate), default=None)
    if units is not None and units < FEW_CLUSTERS:
        yield (
            f"With {counted(units, 'independent task')}, intervals are rough. "
            f"Use {FEW_CLUSTERS} or more."
        )


def _has_nothing_to_lose(arms: Sequence[ArmResult], contrast: Contrast) -> bool:
    a, b = arms[contrast.a].arm, arms[contrast.b].arm
    both_fail = max(contrast.score_a, contrast.score_b) < _OUT_OF_REACH
    return a.protocol == "full" != b.protocol and both_fail


def incomplete(result: ArmResult, label: str) -> str:
    text = f"{label}: {len(result.scored):,} of {result.planned:,} scored."
    if result.not_run:
        text += f" {result.not_run:,} not run."
    failed = [each for each in result.ran if each.score is None and not each.unscored]
    if errors := [each.reason for each in failed if not each.spoiled]:
        text += f" {len(errors):,} in error, left out and not counted as wrong: {_usual(errors)}."
    if result.not_run or any("replayable=true" not in reason for reason in errors):
        text += " The same command tries them again."
    if errors and not result.scored and spec_name(result.arm.protocol) == "py":
        text += " If the fault may be your environment's, run: manyturn check"
    if spoiled := [each.reason.partition(": ")[2] for each in failed if each.spoiled]:
        text += (
            f" The simulated user spoiled {len(spoiled):,}, left out and counted neither way; "
            f"most often {_usual(spoiled)}. Try a stronger --user."
        )
    return text


def _usual(reasons: Sequence[str]) -> str:
    return Counter(reasons).most_common(1)[0][0][:400].rstrip(".")


def _user_faults(result: ArmResult) -> str:
    audited = [each.metrics for each in result.scored if REPAIRS in each.metrics]
    totals = {name: round(sum(each.get(name, 0) for each in audited)) for name in FAULT_METRICS}
    kinds = [f"{FAULT_METRICS[name]} ({total:,})" for name, total in totals.items() if total]
    if not kinds:
        return ""
    episodes = sum(any(map(each.get, FAULT_METRICS)) for each in audited)
    text = (
        f"in {counted(episodes, 'scored episode')} the simulated user {', '.join(kinds)}. "
        "Those drafts were thrown away."
    )
    if repairs := round(sum(each[REPAIRS] for each in audited)):
        text += f" Retries did not help {counted(repairs, 'time')}, and a script stood in."
    return text


def _shares(rates: Sequence[tuple[str, float | None]]) -> str:
    return ", ".join(
        f"{f'{rate:.0%}' if rate >= 0.01 else 'under 1%'} in {label}"
        for label, rate in rates
        if rate
    )
