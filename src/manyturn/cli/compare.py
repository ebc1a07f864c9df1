"""`manyturn compare`."""

from pathlib import Path

from manyturn.cli.output import Exit, notify, print_analysis


def compare(
    run_a: Path, run_b: Path, /, *, fail_if_worse: bool = False, json: bool = False
) -> Exit:
    """Set a run against an earlier one, task by task.

    Args:
        run_a: The baseline.
        run_b: The run after a change.
        fail_if_worse: Exit with 1 on evidence that B is worse, or 3 if episodes are missing.
        json: Print JSON.
    """
    from manyturn.analysis.compare import compare_runs, could_fail, untested
    from manyturn.analysis.contrasts import is_worse

    analysis = compare_runs(run_a, run_b)
    print_analysis(analysis, as_json=json)
    if not fail_if_worse:
        return Exit.DONE if analysis.contrasts else Exit.INCOMPLETE
    if worse := [analysis.labels[each.b] for each in analysis.contrasts if is_worse(each)]:
        notify(f"Gate failed. Worse beyond noise: {'; '.join(worse)}")
        return Exit.GATE_FAILED
    if not analysis.complete:
        notify("Gate undecided: unscored episodes could hide a loss. Finish both runs.")
        return Exit.INCOMPLETE
    if labels := untested(analysis):
        notify(f"Gate undecided: nothing in B tests {'; '.join(labels)}. Run B as you ran A.")
        return Exit.INCOMPLETE
    if could_fail(analysis):
        notify("Gate passed: no arm is worse beyond noise.")
    else:
        notify("Gate passed, but on so few tasks even a total loss would pass. Use 20 or more.")
    return Exit.DONE
