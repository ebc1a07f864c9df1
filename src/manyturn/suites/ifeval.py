"""IFEval, from "Instruction-Following Evaluation for Large Language Models" (Zhou et al., 2023)."""

import msgspec
from msgspec import Struct

from manyturn.core.errors import InputError
from manyturn.core.messages import Json
from manyturn.core.tasks import Task
from manyturn.scorers.instructions.reading import read_instructions
from manyturn.suites.sources import Source, find_file, locate
from manyturn.tasks.formats import Hints, read_records

SOURCE = Source(
    "google-research/google-research",
    "19638399cc9e03623c5b9087a1d6fa8813974ce9",
    "instruction_following_eval/data/input_data.jsonl",
)


class _Record(Struct):
    key: int | str
    prompt: str
    instruction_id_list: list[str]
    kwargs: list[dict[str, Json]]

    def task(self) -> Task:
        if not self.prompt.strip():
            raise ValueError("its prompt is empty")
        if len(self.kwargs) != len(self.instruction_id_list):
            raise ValueError("it needs one object of `kwargs` for each instruction")
        answer = [
            {"kind": kind} | {key: value for key, value in given.items() if value is not None}
            for kind, given in zip(self.instruction_id_list, self.kwargs, strict=True)
        ]
        read_instructions(answer)
        return Task(
            str(self.key), self.prompt, answer=answer, scorer="instructions", protocol="full"
        )


def ifeval(*, path: str | None = None) -> list[Task]:
    """Prompts with instructions that a program checks. The score is strict, by prompt."""
    file = find_file(locate(SOURCE, path), *SOURCE.files, "en_input_data.jsonl")
    tasks = []
    for located in read_records(file, Hints(known=_Record.__struct_fields__.__contains__)):
        try:
            tasks.append(msgspec.convert(located.record, _Record).task())
        except InputError as error:
            raise InputError(f"{file}, line {located.line}: {error}") from error
        except (msgspec.ValidationError, ValueError) as error:
            raise InputError(
                f"{file}, line {located.line}: not an IFEval record ({error}). "
                f"Use {SOURCE.files[0]} from {SOURCE.repo}."
            ) from error
    return tasks
