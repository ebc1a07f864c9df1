"""Generated tasks with exact answers, in any number and at three levels."""

from collections.abc import Callable

from manyturn.core.tasks import Task
from manyturn.tasks.families import (
    arithmetic,
    booking,
    constraints,
    corrections,
    follow_up,
    instructions,
    recall,
    rules,
    shopping,
)
from manyturn.tasks.families.driver import factory

SHARDED_FAMILIES: dict[str, Callable[..., list[Task]]] = {
    family.__name__: factory(family)
    for family in (
        shopping.shopping,
        booking.booking,
        recall.recall,
        corrections.corrections,
        constraints.constraints,
        arithmetic.arithmetic,
        instructions.instructions,
    )
}
FAMILIES = SHARDED_FAMILIES | {"follow-up": follow_up.generate, "rules": rules.generate}
