"""Replies to set questions: `prompt` and `response` rows, and the files that benchmarks keep."""

from collections.abc import Iterator

from msgspec.structs import replace

from manyturn.core.errors import InputError
from manyturn.core.messages import Json, Message
from manyturn.core.tasks import Task
from manyturn.runs.logs.conversation import (
    SYSTEM,
    TASK_ID,
    Conversation,
    described,
    first_request,
    question_id,
)
from manyturn.runs.logs.fields import Fields, as_list, spelled
from manyturn.runs.logs.messages import paired, read_messages

PROMPT = spelled("prompt question instruction input query problem user user_message human")
REPLY = spelled(
    "response completion model_response model_output model_answer model_completion llm_response "
    "llm_output response_text generated_text generated_answer generated_output predicted_answer "
    "prediction predict pred generation reply output assistant assistant_message "
    "assistant_response bot solution answer"
)
"""The last ones come last because beside a model's reply they hold the reference."""
_CHOICES, _HISTORY = spelled("choices"), spelled("history")
_INSTRUCTION, _INPUT, _ID = spelled("instruction"), spelled("input"), spelled("id")


def fits(fields: Fields) -> bool:
    if _choices(fields):
        return True
    if fields.lists(PROMPT) or fields.key(TASK_ID):
        return fields.lists(REPLY) or bool(_by_model(fields))
    return fields.key(_ID) is not None and isinstance(fields.get(REPLY), str)


def read(fields: Fields) -> Iterator[Conversation]:
    """One conversation for each model, or for each sample of one model, that the row holds."""
    if fields.lists(PROMPT) and not fields.key(PROMPT + TASK_ID):
        raise InputError("This row's `prompt` is blank. Fill it in, or remove the row.")
    asked = _asked(fields)
    if choices := _choices(fields):
        fields.take(_CHOICES)
        for choice in choices:
            said = [{"role": "assistant", "content": text} for text in choice["turns"]]
            rest = {key: value for key, value in choice.items() if key != "turns"}
            yield _attempt(Fields(fields.rest() | rest), asked, read_messages(said))
    elif models := _by_model(fields):
        shared = {key: value for key, value in fields.rest().items() if key not in models}
        for model, own in models.items():
            inner = Fields(own)
            reply = _said(inner.take(REPLY), "assistant")
            yield _attempt(Fields(shared | inner.rest() | {"model": model}), asked, reply)
    elif (reply := fields.take(REPLY)) is None:
        raise InputError("This row has no `response`. Fill it in, or remove the row.")
    else:
        are_samples = isinstance(reply, list) and all(isinstance(each, str) for each in reply)
        for sample in reply if are_samples else [reply]:
            yield _attempt(Fields(fields.rest()), asked, _said(sample, "assistant"))


def _choices(fields: Fields) -> list[dict[str, Json]]:
    """MT-Bench's answers."""
    match choices := fields.get(_CHOICES):
        case [{"turns": list()}, *_]:
            return list(choices)
    return []


def _by_model(fields: Fields) -> dict[str, dict[str, Json]]:
    """GSM8K's solutions."""
    return {
        key: value
        for key, value in fields.record.items()
        if isinstance(value, dict) and isinstance(value.get("solution"), str)
    }


def _asked(fields: Fields) -> tuple[Message, ...]:
    """All that comes before the reply. Alpaca has an instruction, its input, and history."""
    if fields.key(PROMPT) == fields.key(_INSTRUCTION) is not None:
        prompt = "\n\n".join(filter(None, map(fields.take, (_INSTRUCTION, _INPUT))))
    else:
        prompt = fields.take(PROMPT)
    earlier: list[Json] = [{"role": "system", "content": s} for s in [fields.take(SYSTEM)] if s]
    for entry in as_list(fields.take(_HISTORY), "history"):
        if isinstance(entry, dict):
            earlier.append(entry)
        else:
            user, assistant = entry
            earlier += [
                {"role": "user", "content": user},
                {"role": "assistant", "content": assistant},
            ]
    return read_messages(earlier) + (() if prompt is None else _said(prompt, "user"))


def _said(value: Json, role: str) -> tuple[Message, ...]:
    match value:
        case [{"role": _}, *_]:
            return read_messages(value)
        case {"role": _}:
            return read_messages([value])
    return read_messages([{"role": role, "content": value}])


def _attempt(
    fields: Fields, asked: tuple[Message, ...], reply: tuple[Message, ...]
) -> Conversation:
    conversation = described(fields, paired(asked + reply))
    given = conversation.task.id if conversation.task else conversation.id
    if not given and not asked:
        raise InputError("This row has neither a `prompt` nor a `task_id`. Give it one.")
    task = Task(given or question_id(conversation.messages), first_request(asked))
    return replace(conversation, task=task)
