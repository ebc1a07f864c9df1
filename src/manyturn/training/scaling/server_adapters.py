"""The adapters that a job has on its server. Each has a folder for as long as it may be loaded."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from manyturn.core.errors import FatalError
from manyturn.core.hashing import digest
from manyturn.training.scaling.server import Vllm

if TYPE_CHECKING:
    from manyturn.training.model.policy import Policy


@dataclass(frozen=True, slots=True)
class Adapter:
    name: str
    version: str
    steps_done: int


class Adapters:
    def __init__(self, server: Vllm, policy: "Policy", folder: Path) -> None:
        self._server, self._policy = server, policy
        self._folder = folder.resolve() / "serving"
        self._newest: Adapter | None = None
        self._in_use: list[Adapter] = []

    async def publish(self, steps_done: int) -> None:
        """Have the server load the weights as they are now."""
        version = await self._policy.run(self._policy.version)
        # vLLM keys its prefix cache by this name, so it must never stand for other weights.
        name = f"manyturn-{digest(str(self._folder), version)[:16]}-{steps_done}"
        await self._remove_unused()
        await self._policy.run(self._save, self._folder / name)
        await self._server.load(self._folder / name)
        self._newest = Adapter(name, version, steps_done)
        await self._remove_unused()

    @contextmanager
    def newest(self) -> Iterator[Adapter]:
        """The adapter that was published last. It stays loaded during the block."""
        adapter = self._newest
        assert adapter is not None
        self._in_use.append(adapter)
        try:
            yield adapter
        finally:
            self._in_use.remove(adapter)

    async def close(self) -> None:
        """If the server does not answer, the folders stay to tell the next run what to unload."""
        self._newest = None
        with suppress(FatalError, OSError):
            await self._remove_unused(retry=False)
            self._folder.rmdir()

    def _save(self, folder: Path) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._policy.save(folder)
        except OSError as error:
            raise FatalError(
                f"Cannot write {folder} ({error.strerror}). Make room, then resume."
            ) from error

    async def _remove_unused(self, *, retry: bool = True) -> None:
        """Those of a killed job too."""
        used = {adapter.name for adapter in (self._newest, *self._in_use) if adapter}
        for folder in sorted(self._folder.glob("manyturn-*")):
            if folder.name not in used:
                await self._server.unload(folder.name, retry=retry)
                shutil.rmtree(folder, ignore_errors=True)
