"""The search tool, over a task's generated corpus or the user's folder."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from manyturn.core.errors import InputError
from manyturn.core.messages import Json
from manyturn.core.tasks import Task
from manyturn.core.usercode import call_user_code
from manyturn.envs.search.corpus import SHAPES, Corpus
from manyturn.envs.search.index import Index
from manyturn.envs.tools.functions import MethodTools
from manyturn.envs.tools.toolbox import Tool, Toolbox


def search(
    task: Task, *, path: str | None = None, results: Annotated[int, Meta(ge=1, le=20)] = 3
) -> Toolbox:
    """Full-text search of the text, Markdown and HTML files in a folder: search:path=FOLDER."""
    if path is not None:
        return _FolderTools(path, results)
    seed, level = task.meta.get("corpus"), task.meta.get("level")
    if not isinstance(seed, int) or level not in list(SHAPES):
        raise InputError("Say which documents to search, as in search:path=FOLDER")
    return MethodTools(Library(lambda: Index(Corpus(seed, level).passages()), results))


class Library:
    """One episode's searches. The index is fetched at the first of them."""

    replayable = True

    def __init__(self, load: Callable[[], Index], results: int) -> None:
        self._load, self._results = load, results
        self._index: Index | None = None
        self._searches = 0
        self._found: set[str] = set()

    async def search(self, query: str) -> str:
        """Find the passages that best match a few words."""
        self._index = self._index or self._load()
        passages = await call_user_code(self._index.search, query, self._results)
        self._searches += 1
        self._found |= {passage.document for passage in passages}
        shown = [f"[{passage.title}]\n{passage.text}" for passage in passages]
        return "\n\n".join(shown) or "Nothing found. Try other words."

    def state(self) -> Json:
        return {"searches": self._searches, "found": sorted(self._found)}


class _FolderTools(MethodTools):
    def __init__(self, path: str, results: int) -> None:
        from manyturn.envs.search.folder import folder_at

        root = os.path.expanduser(path)  # noqa: PTH111
        if not os.path.isdir(root):  # noqa: PTH112
            raise InputError(f"{path!r} is not a folder. Name one, as in search:path=docs")
        self._folder = folder_at(Path(root).resolve())
        super().__init__(Library(lambda: self._folder.latest().index, results))

    async def open(self) -> Sequence[Tool]:
        await call_user_code(self._folder.latest)  # Here, as indexing may outlast a call's time.
        return await super().open()

    @property
    def revision(self) -> str:
        """Changes with the documents. Reading it brings the index up to date."""
        return self._folder.refresh().revision
