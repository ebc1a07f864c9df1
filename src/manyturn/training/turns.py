"""Which turns of a conversation carry loss, and how much."""

from collections.abc import Sequence

from manyturn.core.episodes import Episode
from manyturn.training.recipe import Examples


def turn_weights(settings: Examples, episode: Episode, span: Sequence[int]) -> list[float]:
    """For the turns with these indexes."""
    match settings.turns:
        case "last":
            chosen = set(span[-1:])
        case "later":
            chosen = {turn for turn in span if turn or len(episode.turns) == 1}
        case "complete":
            chosen = {turn for turn in span if _is_complete(episode, turn)}
        case _:
            chosen = set(span)
    return [settings.discount ** (span[-1] - turn) * (turn in chosen) for turn in span]


def _is_complete(episode: Episode, turn: int) -> bool:
    """Whether every shard has been said by then, or the user says no more before the last reply."""
    position, last = episode.turns[turn].position, episode.turns[-1].position
    if not any(message.role == "user" for message in episode.messages[position:last]):
        return True
    said = "\n".join(each.text for each in episode.messages[:position] if each.role == "user")
    shards = episode.task.shards if episode.task else ()
    return bool(shards) and all(shard in said for shard in shards)
