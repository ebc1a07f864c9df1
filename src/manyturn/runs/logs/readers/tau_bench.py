"""tau-bench's trajectories: several trials of each task, each with its reward."""

from collections.abc import Iterator

from msgspec.structs import replace

from manyturn.core.episodes import Ending
from manyturn.core.errors import InputError
from manyturn.runs.logs.conversation import Conversation, described
from manyturn.runs.logs.fields import Fields, spelled
from manyturn.runs.logs.messages import read_messages

_TRAJECTORY = spelled("traj")


def fits(fields: Fields) -> bool:
    return fields.key(_TRAJECTORY) is not None


def read(fields: Fields) -> Iterator[Conversation]:
    conversation = described(fields, read_messages(fields.take(_TRAJECTORY)))
    if conversation.task is None:
        raise InputError("This trajectory has no `task_id`. Add one.")
    info = dict(conversation.fields.get("info") or {})
    given = info.pop("task", None) or {}
    task = replace(conversation.task, meta=given if isinstance(given, dict) else {"task": given})
    conversation = replace(conversation, task=task, fields=conversation.fields | {"info": info})
    if info.get("error") and not conversation.messages:
        # The benchmark writes a crash as a reward of 0, which says nothing of the model.
        yield replace(conversation, reward=None, ending=Ending("error", str(info["error"])))
    elif "reward_info" in info and not info["reward_info"]:
        yield replace(conversation, ending=Ending("truncated", "max_turns"))
    else:
        yield conversation
