"""The run of a selection. It holds just that selection, so it is made aside and moved in."""

from contextlib import suppress
from pathlib import Path

from manyturn.core.errors import InputError
from manyturn.core.hashing import digest
from manyturn.data.selecting.job import Selection
from manyturn.runs import database
from manyturn.runs.logs.writing import add_episodes

LINES = (".jsonl", ".ndjson")
_OTHER_FORMATS = (".json", ".csv", ".tsv", ".yaml", ".yml", ".parquet", ".gz", ".zip")
_MARK = "select:"


def check_conversation_file(out: Path) -> None:
    """Refuse, before any work, to replace what `select` did not make or what was paid for."""
    if out.is_dir():
        raise InputError(f"{out} is a folder. Name a file, such as {out / 'selected.db'}")
    if out.suffix.lower() in _OTHER_FORMATS:
        raise InputError(
            f"Conversations are written as a run or as JSON Lines. Try {out.with_suffix('.db')}, "
            "and then manyturn export."
        )
    if not out.exists() or (out.suffix.lower() in LINES and not database.is_run(out)):
        return
    with database.reading(out) as sql:
        others = "SELECT 1 FROM tasks WHERE instr(source, ?) != 1 UNION ALL SELECT 1 FROM replies"
        if sql.execute(others, (_MARK,)).fetchone():
            raise InputError(
                f"{out} holds more than an earlier selection, and was left as it is. "
                "Choose another file to write."
            )


def save_run(selection: Selection, out: Path) -> None:
    """If it was stopped midway and the inputs are as they were, it goes on from there."""
    files = (Path(source.name).expanduser().stat() for source in selection.sources)
    states = [(each.st_size, each.st_mtime_ns) for each in files]
    source = _MARK + digest(states, list(selection.chosen.items()))
    draft = Path(f"{out.resolve()}.partial")
    with database.explained(out):
        draft.parent.mkdir(parents=True, exist_ok=True)
        with database.sole_writer(out):
            if not _is_draft(draft, source):
                for suffix in ("", "-wal", "-shm"):
                    Path(f"{draft}{suffix}").unlink(missing_ok=True)
            add_episodes(draft, selection.episodes(), source)
            check_conversation_file(out)
            draft.replace(out.resolve())


def _is_draft(draft: Path, source: str) -> bool:
    with suppress(InputError), database.reading(draft) as sql:
        return sql.execute("SELECT DISTINCT source FROM tasks").fetchall() == [(source,)]
    return False
