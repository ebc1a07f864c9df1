"""Commands that are killed or interrupted at random moments, and then given again."""

import random
import shutil
import signal
from collections import Counter

import manyturn as mt
from manyturn.training.model.checkpoints import Checkpoints
from support.faults.workshop import COMMANDS, differences, episodes_in, unclear

_TRIES = 5


def stop_at_random(workshop, moments, number, seed):
    """`moments` gives how often to stop each command with the signal `number`."""
    stopped, most_paid_twice, problems = Counter(), Counter(), []
    for name, wanted in moments.items():
        command, draw = COMMANDS[name], random.Random(f"{seed} {name} {number}")
        undisturbed = workshop.undisturbed(command)
        for _ in range(_TRIES * wanted):
            if stopped[name] == wanted:
                break
            folder, calls = workshop.folder(), workshop.calls
            share = (stopped[name] + draw.random()) / wanted if _ < wanted else draw.random()
            process = workshop.start(command, folder)
            process.signal_after(share * undisturbed.cpu_s, number)
            if (ended := process.wait()).status == 0:  # It was quicker this time.
                continue
            stopped[name] += 1
            found = [] if number == signal.SIGKILL else unclear(ended, "Interrupted")
            found += _unreadable(folder, workshop.home / "aside")
            if (again := workshop.start(command, folder).wait()).status:
                found.append(f"resuming ended with {again.status}: {again.err[-1500:]}")
            else:
                found += differences(folder, undisturbed)
            twice = workshop.calls - calls - undisturbed.calls
            most_paid_twice[name] = max(most_paid_twice[name], twice)
            if twice > command.calls_at_once:
                found.append(f"{twice} calls were paid for twice")
            problems += [f"{name}, stopped at {share:.0%}: {each}" for each in found]
        if stopped[name] < wanted:
            problems.append(f"{name} was stopped only {stopped[name]} times.")
    figures = {"stopped": dict(stopped), "most_paid_twice": dict(most_paid_twice)}
    return figures | {"problems": problems}


def _unreadable(folder, aside):
    """Looks at a copy, since opening a run recovers it, which the command must do unaided."""
    shutil.rmtree(aside, ignore_errors=True)
    shutil.copytree(folder, aside)
    try:
        for run in aside.rglob("*.db"):
            _read(run)
        if step := (checkpoints := Checkpoints(aside / "out/checkpoints")).newest():
            checkpoints.read(step)
    except mt.ManyturnError as error:
        return [str(error)]
    return []


def _read(run):
    try:
        episodes_in(run)
    except mt.InputError as error:
        if run.stat().st_size or "There is no run" not in str(error):  # Stopped as it was made.
            raise
