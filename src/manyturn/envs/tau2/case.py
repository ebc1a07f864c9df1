"""A task as τ²-bench writes it, which a `tau2` task keeps in its `meta`. Any list may be null."""

from typing import Literal, TypeAlias

import msgspec
from msgspec import Struct

from manyturn.core.errors import NotApplicableError
from manyturn.core.messages import Json, Message, ToolCall
from manyturn.core.tasks import Task

Side: TypeAlias = Literal["assistant", "user"]
Basis: TypeAlias = Literal["DB", "ENV_ASSERTION", "ACTION", "COMMUNICATE", "NL_ASSERTION"]


class Action(Struct, frozen=True, omit_defaults=True):
    """A call by the agent or the user."""

    name: str
    arguments: dict[str, Json] = {}
    requestor: Side = "assistant"
    compare_args: tuple[str, ...] | None = None
    id: str = ""


class Function(Struct, frozen=True, omit_defaults=True):
    """A call by the task, which sets its world up or asserts something of it."""

    func_name: str
    arguments: dict[str, Json] = {}
    assert_value: bool = True


class Said(Struct, frozen=True, omit_defaults=True):
    """A message from before the episode."""

    role: Literal["assistant", "user", "tool"]
    content: str | None = None
    tool_calls: tuple[Action, ...] | None = None
    id: str | None = None


class Data(Struct, frozen=True, omit_defaults=True):
    """Changes to the two databases."""

    agent_data: dict[str, Json] | None = None
    user_data: dict[str, Json] | None = None


class Start(Struct, frozen=True, omit_defaults=True):
    initialization_data: Data | None = None
    initialization_actions: tuple[Function, ...] | None = None
    message_history: tuple[Said, ...] | None = None

    def past_calls(self) -> list[Action]:
        return [
            msgspec.structs.replace(call, requestor="user") if said.role == "user" else call
            for said in self.message_history or ()
            for call in said.tool_calls or ()
        ]

    def past(self) -> list[Message]:
        """The history as the agent saw it, so without the user's calls and their results."""
        messages: list[Message] = []
        history = iter(self.message_history or ())
        for said in history:
            if said.role == "tool":
                raise ValueError("message_history has a result that follows no call")
            calls, results = [], []
            for call in said.tool_calls or ():
                result = next(history, None)
                if result is None or result.role != "tool" or not call.id or result.id != call.id:
                    raise ValueError(f"in message_history, no result follows the call {call.name}")
                arguments = msgspec.json.encode(call.arguments).decode()
                calls.append(ToolCall(call.id, call.name, arguments))
                results.append(Message("tool", result.content or "", tool_call_id=call.id))
            if not (calls and said.role == "user"):
                messages += (Message(said.role, said.content, tuple(calls)), *results)
        return messages


class Criteria(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """An unknown key is refused, as it may be a check that would go unmade."""

    actions: tuple[Action, ...] | None = None
    env_assertions: tuple[Function, ...] | None = None
    communicate_info: tuple[str, ...] | None = None
    nl_assertions: tuple[str, ...] | None = None
    reward_basis: tuple[Basis, ...] | None = None

    def checks(self) -> list[Basis]:
        """Those of the reward's basis that have anything to check; else any `nl_assertions`."""
        filled: dict[Basis, object] = {
            # An empty list of actions says that the databases must stay as they are.
            "DB": self.actions is not None or self.env_assertions is not None,
            "ENV_ASSERTION": self.env_assertions,
            "ACTION": self.actions,
            "COMMUNICATE": self.communicate_info,
            "NL_ASSERTION": self.nl_assertions,
        }
        basis = ("DB", "COMMUNICATE") if self.reward_basis is None else self.reward_basis
        checks = [name for name, value in filled.items() if value and name in basis]
        return ["NL_ASSERTION"] if self.nl_assertions and not checks else checks


class Instructions(Struct, frozen=True, omit_defaults=True):
    reason_for_call: str
    known_info: str | None = None
    unknown_info: str | None = None
    task_instructions: str | None = None


class Scenario(Struct, frozen=True, omit_defaults=True):
    """For the model that plays the user, and for no one else."""

    instructions: Instructions | str
    persona: str | None = None

    def text(self) -> str:
        told = self.instructions
        told = Instructions(told) if isinstance(told, str) else told
        parts = {
            "Who you are": self.persona,
            "Why you are writing": told.reason_for_call,
            "What you know": told.known_info,
            "What you do not know": told.unknown_info,
            "How to go about it": told.task_instructions,
        }
        return "\n".join(f"{label}: {text.strip()}" for label, text in parts.items() if text)


class Case(Struct, frozen=True, omit_defaults=True):
    id: str | int
    user_scenario: Scenario
    initial_state: Start | None = None
    evaluation_criteria: Criteria | None = None

    @property
    def start(self) -> Start:
        return self.initial_state or Start()

    @property
    def criteria(self) -> Criteria:
        return self.evaluation_criteria or Criteria()


def case_of(task: Task) -> Case:
    try:
        return msgspec.convert(task.meta.get("tau2"), Case)
    except msgspec.ValidationError as error:
        raise NotApplicableError("it is not a task of the suite tau2") from error
