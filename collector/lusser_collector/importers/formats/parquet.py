"""A Parquet file's rows, for whichever format recognises them."""

import shutil
import tempfile
from collections.abc import Iterator
from datetime import date
from typing import Any

from lusser_collector.errors import BadInput
from lusser_collector.importers.files import Content
from lusser_collector.importers.items import Record

_MAGIC = b"PAR1"
_ROWS = 1000


def read(content: Content) -> Iterator[Record] | None:
    return _rows(content) if content.head.startswith(_MAGIC) else None


def _rows(content: Content) -> Iterator[Record]:
    import pyarrow as pa
    from pyarrow import parquet

    with tempfile.TemporaryFile() as file:  # its index is at the end, and a pipe cannot seek
        shutil.copyfileobj(content, file)
        try:
            parts = parquet.ParquetFile(file).iter_batches(_ROWS)
            for number, row in enumerate((row for part in parts for row in part.to_pylist()), 1):
                yield Record(f"row {number}", {name: _plain(cell) for name, cell in row.items()})
        except (pa.ArrowException, OSError, ValueError, OverflowError):
            raise BadInput("The Parquet file is damaged or cut short. Copy it again.") from None


def _plain(cell: Any) -> Any:
    """As the same row would be in JSON."""
    if isinstance(cell, list):
        return [*map(_plain, cell)]
    if isinstance(cell, dict):
        return {name: _plain(value) for name, value in cell.items()}
    if isinstance(cell, str | int | float | None):
        return cell
    return cell.isoformat() if isinstance(cell, date) else str(cell)
