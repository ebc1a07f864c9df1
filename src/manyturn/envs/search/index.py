"""Full-text search of passages, ranked by BM25 in SQLite's FTS5."""

import re
import sqlite3
import threading
import weakref
from collections.abc import Iterable
from dataclasses import dataclass

from manyturn.core.errors import FatalError
from manyturn.scorers.prose import normalised

MAX_QUERY_CHARS = 1000
MAX_QUERY_WORDS = 32
TITLE_WEIGHT = 4

_WORD = re.compile(r"[^\W_]+")
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")
_SCHEMA = """CREATE VIRTUAL TABLE passages USING fts5(
    title, text, content='', tokenize='porter unicode61 remove_diacritics 2')"""
_BEST = f"""SELECT rowid FROM passages WHERE passages MATCH ?
    ORDER BY bm25(passages, {TITLE_WEIGHT}, 1), rowid LIMIT ?"""


@dataclass(frozen=True, slots=True)
class Passage:
    """A piece of a document, short enough to show whole."""

    document: str
    text: str
    heading: str = ""

    @property
    def title(self) -> str:
        return f"{self.document}: {self.heading}" if self.heading else self.document


class Index:
    """Lives in memory, and may be searched from any thread."""

    def __init__(self, passages: Iterable[Passage]) -> None:
        self.passages: list[Passage] = []
        self._lock = threading.Lock()
        self._database = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._database.close).atexit = False
        try:
            self._database.execute(_SCHEMA)
        except sqlite3.OperationalError as error:
            raise FatalError(
                f"Search needs SQLite 3.27 or later with FTS5 ({error}). "
                "Use a Python that has it, such as that of python.org."
            ) from error
        with self._database:
            for passage in passages:
                row = len(self.passages), _spaced(passage.title), _spaced(passage.text)
                self._database.execute(
                    "INSERT INTO passages (rowid, title, text) VALUES (?, ?, ?)", row
                )
                self.passages.append(passage)

    def search(self, query: str, limit: int) -> list[Passage]:
        """The best passages that hold any word of the query, which is never read as syntax."""
        words = dict.fromkeys(_WORD.findall(_spaced(query[:MAX_QUERY_CHARS]).lower()))
        if not words:
            return []
        match = " OR ".join(f'"{word}"' for word in list(words)[:MAX_QUERY_WORDS])
        with self._lock:
            rows = self._database.execute(_BEST, (match, limit)).fetchall()
        return [self.passages[row] for (row,) in rows]


def _spaced(text: str) -> str:
    """In scripts that do not set words apart, each character counts as one."""
    return text if text.isascii() else _UNSPACED.sub(r" \g<0> ", normalised(text))
