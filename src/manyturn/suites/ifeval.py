"""IFEval, from "Instruction-Following Evaluation for Large Language Models" (Zhou et al., 2023)."""

from msgspec import Struct

from manyturn.core.messages import Json
from manyturn.core.tasks import Task
from manyturn.scorers.instructions.reading import read_instructions
from manyturn.suites.reading import read_suite
from manyturn.suites.sources import Source, find_file, locate

SOURCE = Source(
    "google-research/google-research",
    "26d8ccdab6fec61b5c83ad6327ea8bda9e580288",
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
    return read_suite(file, _Record, _Record.task, "IFEval")
