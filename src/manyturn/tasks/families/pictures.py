"""Pictures that come early and one a turn, and a question about one of them that comes last."""

from collections.abc import Callable
from functools import partial

from manyturn.core.pixels import need_pillow
from manyturn.core.tasks import Decoy, Task
from manyturn.tasks.families.draw import Draw, wordings
from manyturn.tasks.families.driver import task_sets
from manyturn.tasks.families.scenes import Scene, charts, grids, shapes

DEFAULT_LENGTH = {"easy": 4, "medium": 6, "hard": 12}


def _task(make: Callable[[Draw], Scene], draw: Draw, index: int) -> Task | None:
    """The decoy is a picture that differs from the right one only where the question looks."""
    need_pillow(f"The family {make.__name__}")
    say = wordings("pictures", draw.split)
    owners = draw.words("name", min(draw.by_level(1, 2, 4), draw.length - 1))
    scenes = [make(draw) for _ in owners]
    if len({scene.answer for scene in scenes}) < len(scenes):
        return None
    asked = draw.number(0, len(scenes) - 1)
    scene, names = scenes[asked], [f"{owner}'s {scenes[0].noun}" for owner in owners]
    shown = [draw.pick(say["show"]).format(name=name) for name in names]
    asides = [
        draw.pick(say["aside"]).format(name=draw.word("name"), city=draw.word("city"))
        for _ in range(draw.length - len(scenes) - 1)
    ]
    question = scene.question.format(name=names[asked])
    shards = (*shown, *asides, question)
    undo = f"{draw.pick(say['replace']).format(name=names[asked])} {question}"
    decoy = Decoy(shown[asked], scene.stale_answer, asked + 1, undo, (scene.stale_picture(),))
    return Task(
        "",
        prompt="\n".join(shards),
        shards=shards,
        answer=scene.answer,
        scorer="contains" if scene.choices else "number",
        choices=tuple(sorted(scene.choices)),
        decoys=(decoy,),
        attachments=(*((each.picture(),) for each in scenes), *((),) * (len(asides) + 1)),
    )


PICTURE_FAMILIES = {
    make.__name__: task_sets(make.__name__, make.__doc__, partial(_task, make), DEFAULT_LENGTH)
    for make in (shapes, charts, grids)
}
