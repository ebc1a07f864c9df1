"""Training reads token ids, which say nothing of what an image or a recording held."""

from collections.abc import Iterable

from manyturn.core.episodes import Episode
from manyturn.core.errors import InputError
from manyturn.core.media import Part, kind_of, media_of
from manyturn.core.tasks import Task


def refuse_media_in_task(task: Task) -> None:
    others = [turn.attachments for turn in task.turns] + [each.attachments for each in task.decoys]
    _refuse(
        f"the task {task.id!r}", (part for each in (*task.attachments, *others) for part in each)
    )


def refuse_media_in_episode(episode: Episode) -> None:
    """A tool or an environment may have shown what the task does not hold."""
    _refuse("an episode", (part for message in episode.messages for part in media_of(message)))


def _refuse(what: str, media: Iterable[Part]) -> None:
    for part in media:
        raise InputError(
            f"Training takes text only, and {what} holds "
            f"{'an image' if kind_of(part) == 'image' else 'audio'}. Leave it out, or give it to "
            "a trainer for such models with: manyturn export RUN --format openai"
        )
