"""The count of a simulated user's faults in one episode."""

from collections import Counter
from typing import Literal, TypeAlias

from manyturn.core.errors import ModelError

Fault: TypeAlias = Literal[
    "role_swaps", "early_stops", "leaks", "early_facts", "withheld_facts", "unusable", "misjudged"
]

ATTEMPTS = 3
SPOILED = "The simulated user spoiled the episode"
REPAIRS = "user_repairs"
FAULTS: dict[Fault, str] = {
    "role_swaps": "spoke as the assistant",
    "early_stops": "stopped early",
    "leaks": "leaked the answer or its instructions",
    "early_facts": "gave a fact early",
    "withheld_facts": "held back a fact that was due",
    "unusable": "wrote something unusable",
    "misjudged": "gave an unusable verdict",
}
FAULT_METRICS = {f"user_{fault}": words for fault, words in FAULTS.items()}


class SimulatorError(ModelError):
    """A fault that neither retries nor the task's own words could mend. It leaves no score."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(f"{SPOILED}: it {FAULTS[fault]}.")


class Audit:
    """Counts the drafts that were thrown away, and the turns that had to be repaired."""

    def __init__(self) -> None:
        self.faults: Counter[Fault] = Counter()
        self.repairs = 0

    def metrics(self) -> dict[str, float]:
        counts = {f"user_{fault}": float(self.faults[fault]) for fault in FAULTS}
        return counts | {REPAIRS: float(self.repairs)}
