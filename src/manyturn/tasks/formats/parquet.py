"""Parquet files, a few rows at a time."""

from collections.abc import Iterator
from datetime import date, time
from decimal import Decimal
from typing import IO

import msgspec

from manyturn.core.errors import missing_extra
from manyturn.core.messages import Json
from manyturn.tasks.formats.values import FormatError, Item

_BATCH_ROWS = 256


def parquet_items(file: IO[bytes]) -> Iterator[Item]:
    """Each row as JSON values. The nulls with which Parquet pads nested records are left out."""
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError as error:
        raise missing_extra("Reading Parquet", "parquet", error) from error
    try:
        table = pyarrow.parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
        batches = table.iter_batches(_BATCH_ROWS, use_threads=False)
        rows = (row for batch in batches for row in batch.to_pylist())
        for index, row in enumerate(rows, 1):
            yield Item({name: _plain(cell) for name, cell in row.items()}, 0, position=index)
    except (pyarrow.ArrowException, ValueError) as error:
        raise FormatError(f"This Parquet file is damaged ({error}). Fetch it again.") from error


def _plain(value: object) -> Json:
    match value:
        case dict():
            return {key: _plain(each) for key, each in value.items() if each is not None}
        case list() | tuple():
            return list(map(_plain, value))
        case float() | Decimal():
            return float(value) if value == value else None  # NaN is how pandas writes a blank.
        case None | str() | int():
            return value
        case date() | time():
            return value.isoformat()
        case bytes():
            try:
                return value.decode()
            except UnicodeDecodeError:
                return msgspec.to_builtins(value)
    return str(value)
