"""How a simulated user talks. No persona changes what the user finally wants."""

from typing import Literal, TypeAlias

from manyturn.core.errors import NotApplicableError
from manyturn.core.tasks import Task

Persona: TypeAlias = Literal["terse", "vague", "impatient", "fickle", "rambling"]

_MANNERS = {
    "terse": "You use as few words as you can, with no greetings or thanks.",
    "vague": "You word things loosely and explain nothing, though names and numbers stay exact.",
    "impatient": "You are in a hurry, and complain about questions and delays as you answer.",
    "fickle": (
        "You often change your mind: you start to ask for something else, take it back "
        "within that message, and settle on what is written here."
    ),
    "rambling": "You add a remark about your day that is off the topic and holds no numbers.",
}


def manner(persona: str | None) -> str:
    """The sentence for a prompt: a named persona's, or else the text itself."""
    return _MANNERS.get(persona, persona) if persona else ""


def persona_of(task: Task, chosen: Persona | None) -> str | None:
    """The persona that a spec chose, or else the task's own."""
    own = task.meta.get("persona")
    if chosen or own is None or isinstance(own, str):
        return chosen or own
    raise NotApplicableError("its meta.persona is not text")
