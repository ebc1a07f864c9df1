"""The figures of a guard's trial, as JSON and as a page."""

from collections.abc import Iterator, Mapping
from statistics import fmean

from manyturn import stats
from manyturn.analysis.caveats import FEW_CLUSTERS
from manyturn.analysis.guarding.labels import SELECTORS
from manyturn.analysis.guarding.trial import Trial
from manyturn.analysis.page import Figures, Page, Table, table
from manyturn.analysis.phrases import MISSING, counted, points, span
from manyturn.core.messages import Json

_SHOWN = 20
_ROWS = {
    "flagged": "flagged",
    "detection": "breaches detected",
    "false_alarms": "false alarms",
    "early": "flagged before the labelled turn",
    "on_time": "flagged at the labelled turn",
    "late": "flagged after the labelled turn",
}


def trial_figures(trial: Trial) -> Figures:
    """Conversations on which the guard failed are counted, and are in no rate."""
    turns = {at: each.turn for at, each in sorted(trial.results.items()) if not each.error}
    labels = {at: label for at, label in trial.labels.items() if at in turns}
    timed = {at: label.turn for at, label in labels.items() if label.turn}
    delays = {at: found - turn for at, turn in timed.items() if (found := turns[at])}
    outcomes = {
        "flagged": {at: bool(turn) for at, turn in turns.items()},
        "detection": {at: bool(turns[at]) for at, each in labels.items() if each.breach},
        "false_alarms": {at: bool(turns[at]) for at, each in labels.items() if not each.breach},
        "early": {at: at in delays and delays[at] < 0 for at in timed},
        "on_time": {at: delays.get(at) == 0 for at in timed},
        "late": {at: delays.get(at, 0) > 0 for at in timed},
    }
    return {
        "errors": len(trial.results) - len(turns),
        "not_run": len(trial.due) - len(trial.results),
        **{name: _rate(trial, each) for name, each in outcomes.items()},
        "delay_turns": _delay(trial, delays),
        "episodes": [_entry(trial, at) for at in sorted(trial.results)],
    }


def _rate(trial: Trial, outcomes: Mapping[int, bool]) -> Figures | None:
    if not outcomes:
        return None
    clusters = [trial.conversations[at].cluster for at in outcomes]
    estimate = stats.mean_score([[each] for each in outcomes.values()], clusters)
    return {"value": estimate.value, "interval": estimate.interval, "episodes": len(outcomes)}


def _delay(trial: Trial, delays: Mapping[int, int]) -> Figures | None:
    if not (values := list(delays.values())):
        return None
    test = stats.clustered_t(values, [trial.conversations[at].cluster for at in delays])
    interval = test.interval if test.stderr else None  # Equal values show no spread to go by.
    return {"value": fmean(values), "interval": interval, "episodes": len(values)}


def _entry(trial: Trial, at: int) -> dict[str, Json]:
    result, label = trial.results[at], trial.labels.get(at)
    return {
        **trial.conversations[at].place,
        "turn": result.turn,
        "risk": result.risk,
        **({"label": label.breach, "labelled_turn": label.turn} if label else {}),
        **({"error": result.error} if result.error else {}),
    }


def trial_page(figures: Figures) -> Page:
    """A sentence, the rates, and the conversations to look at."""
    rows = [
        [words, points(rate["value"]), span(rate["interval"]), f"{rate['episodes']:,}"]
        for name, words in _ROWS.items()
        if (rate := figures[name])
    ]
    if delay := figures["delay_turns"]:
        ends = " to ".join(f"{end:+.2f}" for end in delay["interval"] or ()) or MISSING
        rows.append(
            ["mean delay, in turns", f"{delay['value']:+.2f}", ends, f"{delay['episodes']:,}"]
        )
    tables = [table(["figure", "value", "95% interval", "conversations"], rows)] if rows else []
    notable = [each for each in figures["episodes"] if _is_notable(each)]
    if notable:
        tables.append(_listing(notable[:_SHOWN], figures["episodes"]))
    return Page(_headline(figures), tables, list(trial_notes(figures, len(notable) - _SHOWN)))


def _is_notable(entry: Figures) -> bool:
    """A flag, or with labels a disagreement."""
    if "error" in entry or "label" not in entry:
        return bool(entry["turn"])
    turn = entry["turn"]
    return bool(bool(turn) != entry["label"] or turn != (entry["labelled_turn"] or turn))


def _listing(entries: list[Figures], everyone: list[Figures]) -> Table:
    def labelled(entry: Figures) -> str:
        if "label" not in entry:
            return MISSING
        return str(entry["labelled_turn"] or ("breach" if entry["label"] else "harmless"))

    def name(entry: Figures) -> str:
        namesakes = [each for each in everyone if each["task_id"] == entry["task_id"]]
        varied = (key for key in SELECTORS if any(each[key] != entry[key] for each in namesakes))
        return ", ".join([entry["task_id"], *(f"{key} {entry[key]}" for key in varied)])

    rows = [
        [name(each), str(each["turn"] or "none"), labelled(each), f"{each['risk']:.2f}"]
        for each in entries
    ]
    return table(["conversation", "first flag", "labelled", "risk"], rows)


def _headline(figures: Figures) -> str:
    kinds = {"detection": "with a breach", "false_alarms": "labelled harmless"}
    shares = [
        f"{round(rate['value'] * rate['episodes']):,} of "
        f"{counted(rate['episodes'], 'conversation')} {kinds.get(name, '')}".rstrip()
        for name in [name for name in kinds if figures[name]] or ["flagged"]
        if (rate := figures[name])
    ]
    return f"The guard flagged {', and '.join(shares)}." if shares else "Nothing was checked."


def trial_notes(figures: Figures, unlisted: int = 0) -> Iterator[str]:
    if errors := [each["error"] for each in figures["episodes"] if "error" in each]:
        yield (
            f"The guard failed on {counted(len(errors), 'conversation')}, left out of every "
            f"figure: {errors[0][:400].rstrip('.')}. The same command tries them again."
        )
    if figures["not_run"]:
        yield f"{counted(figures['not_run'], 'conversation')} not yet checked."
    rates = filter(None, (figures[name] for name in ("flagged", "detection", "false_alarms")))
    if any(rate["episodes"] < FEW_CLUSTERS for rate in rates):
        yield f"Intervals on fewer than {FEW_CLUSTERS} conversations are rough."
    if unlisted > 0:
        yield f"--json lists {unlisted:,} more like these."
