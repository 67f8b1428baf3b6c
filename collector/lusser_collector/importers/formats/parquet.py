"""A Parquet file's rows, for whichever format recognises them."""

import shutil
import tempfile
from collections.abc import Iterator

import msgspec

from lusser_collector.errors import BadInput
from lusser_collector.importers.files import FileContent
from lusser_collector.importers.items import Record

_MAGIC = b"PAR1"
_ROWS = 1000


def read(content: FileContent) -> Iterator[Record] | None:
    return _rows(content) if content.head.startswith(_MAGIC) else None


def _rows(content: FileContent) -> Iterator[Record]:
    import pyarrow as pa
    from pyarrow import parquet

    with tempfile.TemporaryFile() as file:  # its index is at the end, and a pipe cannot seek
        shutil.copyfileobj(content, file)
        try:
            parts = parquet.ParquetFile(file).iter_batches(_ROWS)
            for number, row in enumerate((row for part in parts for row in part.to_pylist()), 1):
                yield Record(f"row {number}", msgspec.to_builtins(row, enc_hook=str))
        except (pa.ArrowException, OSError, ValueError, OverflowError):
            raise BadInput("The Parquet file is damaged or cut short. Copy it again.") from None
