from manyturn.core.tasks import Task
from manyturn.scorers import SCORERS


def grade(spec, reply, answer, choices=()):
    """Grade one reply with a built-in scorer."""
    return SCORERS.find(spec).build().grade(reply, Task("t", answer=answer, choices=tuple(choices)))
