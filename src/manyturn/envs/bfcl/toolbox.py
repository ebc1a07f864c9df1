"""The tools of a `bfcl` task."""

from collections.abc import Sequence

from manyturn.core.errors import InputError, NotApplicableError
from manyturn.core.messages import Json
from manyturn.core.tasks import Task
from manyturn.envs.bfcl.entry import Entry, entry_of
from manyturn.envs.bfcl.services import Services, version
from manyturn.envs.tools.toolbox import Tool, Toolbox

_NO_RESULT = "The call was received."


def bfcl_tools(task: Task) -> Toolbox:
    """The simulated services of a `bfcl` task."""
    try:
        return _Tools(entry_of(task))
    except NotApplicableError as error:
        raise InputError("The tools bfcl come with the suite bfcl. Leave them out.") from error


class _Tools:
    replayable = True

    def __init__(self, entry: Entry) -> None:
        self._entry = entry
        self._services: Services | None = None
        self.revision = version() if entry.services else ""

    async def open(self) -> Sequence[Tool]:
        if self._entry.services:
            self._services = Services(self._entry)
        functions = self._entry.functions
        return [Tool(each.name, each.description, each.parameters) for each in functions]

    async def call(self, name: str, arguments: dict[str, Json]) -> str:
        return self._services.call(name, arguments) if self._services else _NO_RESULT

    def state(self) -> Json:
        if self._services is None:
            return None
        return {"services": self._services.state, "results": list(self._services.results)}

    async def close(self) -> None:
        pass
