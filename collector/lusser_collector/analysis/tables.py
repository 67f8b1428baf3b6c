"""Arrow tables from rows, with the same columns and types when there are no rows."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, get_args, get_origin

import pyarrow as pa

_TYPES = {
    int: pa.int64(),
    float: pa.float64(),
    str: pa.string(),
    bool: pa.bool_(),
    datetime: pa.timestamp("us", "UTC"),
}


def make_table(rows: Iterable[Mapping[str, Any]], /, **columns: Any) -> pa.Table:
    """Keeps the named columns, each given as a Python or an Arrow type."""
    schema = pa.schema({name: _arrow_type(kind) for name, kind in columns.items()})
    return pa.Table.from_pylist(list(rows), schema)


def records(**columns: Any) -> pa.DataType:
    """The type of a cell that holds a small table of its own."""
    return pa.list_(pa.struct({name: _arrow_type(kind) for name, kind in columns.items()}))


def _arrow_type(kind: Any) -> pa.DataType:
    if get_origin(kind) is list:
        return pa.list_(_arrow_type(get_args(kind)[0]))
    return _TYPES.get(kind, kind)
