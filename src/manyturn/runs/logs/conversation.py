"""What every reader gives, and how that becomes an episode."""

from collections.abc import Sequence
from functools import lru_cache

from msgspec import Struct

from manyturn.core.calls import Call, Usage
from manyturn.core.episodes import Arm, Ending, Episode, Score, Turn
from manyturn.core.errors import InputError
from manyturn.core.hashing import digest
from manyturn.core.messages import Json, Message
from manyturn.core.tasks import Task
from manyturn.runs.logs.fields import Fields, as_name, as_number, spelled
from manyturn.runs.logs.messages import read_tools
from manyturn.runs.packing import history_digests

LOGGED = "logged"
"""The protocol of an imported arm, and its model where the log names none."""

CONVERSATION_ID = spelled(
    "conversation_id conv_id session_id thread_id chat_id dialogue_id dialog_id ticket_id"
)
TASK_ID = spelled("task_id question_id")
MODEL = spelled("model model_id model_name assistant_model")
REWARD = spelled("reward score is_correct")
TOOLS, FUNCTIONS, SYSTEM = spelled("tools"), spelled("functions"), spelled("system system_prompt")
_ID, _TRIAL = CONVERSATION_ID + spelled("id uuid custom_id key"), spelled("trial")


class Served(Struct, frozen=True, omit_defaults=True):
    """What a log says of the request behind one reply."""

    model: str = ""
    finish: str = "stop"
    usage: Usage | None = None
    latency_s: float = 0.0


class Conversation(Struct, frozen=True, omit_defaults=True):
    """One logged conversation. Unlike an episode, it holds each message once."""

    messages: tuple[Message, ...]
    id: str = ""
    model: str = ""
    tools: tuple[dict[str, Json], ...] = ()
    fields: dict[str, Json] = {}
    """All else that the record holds."""
    task: Task | None = None
    """Given if it is one attempt at a task that may have others."""
    trial: int | None = None
    reward: float | None = None
    metrics: dict[str, float] = {}
    protocol: str = LOGGED
    ending: Ending = Ending()
    served: dict[int, Served] = {}
    """By the position of the reply."""
    exported: dict[str, Json] | None = None
    """The whole line, if it is of our own export."""
    place: str = ""

    def episode(self) -> Episode:
        """The other fields of an attempt are its state; those of a chat describe its task."""
        score = None if self.reward is None else Score(self.reward, metrics=self.metrics)
        request = {"tools": list(self.tools)} if self.tools else {}
        replies = [at for at, message in enumerate(self.messages) if message.role == "assistant"]
        turns = tuple(
            self._turn(at, request, score.value if score and at == replies[-1] else 0.0)
            for at in replies
        )
        name = self.id or content_id(self.messages, self.fields)
        return Episode(
            self.messages,
            turns,
            self.ending,
            score,
            state=(self.fields or None) if self.task else None,
            task=self.task or Task(name, first_request(self.messages), meta=self.fields),
            arm=logged_arm(self.model or LOGGED, self.protocol),
            repeat=self.trial or 0,
        )

    def _turn(self, at: int, request: dict[str, Json], reward: float) -> Turn:
        reply = self.messages[at]
        served = self.served.get(at) or Served(finish="tool_calls" if reply.tool_calls else "stop")
        call = Call(
            self.messages[:at],
            reply,
            served.model or self.model,
            request,
            trainable=reply.extra.get("weight") != 0,
            finish=served.finish,
            usage=served.usage,
            latency_s=served.latency_s,
        )
        return Turn(at, reward, served.finish == "length", (call,))


def described(fields: Fields, messages: tuple[Message, ...]) -> Conversation:
    """These messages, with what the fields that many formats share say about them."""
    trial = fields.take(_TRIAL)
    task_id = as_name(fields.take(TASK_ID)) or ("" if trial is None else as_name(fields.take(_ID)))
    own_id = "" if task_id else as_name(fields.take(_ID))
    model, tools = as_name(fields.take(MODEL)), read_tools(*map(fields.take, (TOOLS, FUNCTIONS)))
    if (reward := as_number(fields.get(REWARD))) is not None:
        fields.take(REWARD)
    return Conversation(
        messages,
        own_id,
        model,
        tools,
        fields.rest(),
        task=Task(task_id) if task_id else None,
        trial=None if trial is None else _trial(trial),
        reward=reward,
    )


def _trial(written: Json) -> int:
    number = as_number(written)
    if number is None or not number.is_integer() or not 0 <= number < 2**31:
        raise InputError(f"The trial is {str(written)[:50]!r}. Give a whole number, 0 or more.")
    return int(number)


def further_fields(episode: Episode) -> tuple[Json, Json]:
    """What else a log said of a prompt's completion, and of a whole chat."""
    if episode.arm is None or episode.arm.protocol != LOGGED:
        return None, None
    return episode.state, episode.task and episode.task.meta


def first_request(messages: Sequence[Message]) -> str:
    return next((message.text for message in messages if message.role == "user"), "")


def content_id(messages: Sequence[Message], fields: dict[str, Json]) -> str:
    return digest(history_digests(messages)[-1], fields)[:16]


def question_id(messages: Sequence[Message]) -> str:
    """A hash of all before the last reply, which the replies of several models share."""
    replies = [at for at, message in enumerate(messages) if message.role == "assistant"]
    return history_digests(messages[: replies[-1] if replies else None])[-1][:16]


@lru_cache(maxsize=256)
def logged_arm(model: str, protocol: str) -> Arm:
    return Arm(digest(LOGGED, model, protocol)[:16], model, protocol)
