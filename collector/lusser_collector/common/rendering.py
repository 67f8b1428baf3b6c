"""Rows as JSON and CSV, in which users' text stays text."""

from __future__ import annotations

import csv
import io
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, time
from decimal import Decimal
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pyarrow as pa

Row = Mapping[str, Any]

_FORMULA_STARTS = ("=", "+", "-", "@")


def to_json(value: Any, *, indent: bool = False) -> str:
    """Always valid JSON: NaN and infinity become null."""
    if indent:
        return json.dumps(_plain(value), ensure_ascii=False, indent=2)
    return json.dumps(_plain(value), ensure_ascii=False, separators=(",", ":"))


def to_csv(columns: Sequence[str], rows: Iterable[Row], *, header: bool = True) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    if header:
        writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row[column]) for column in columns] for row in rows)
    return text.getvalue()


def names_and_rows(table: pa.Table) -> tuple[list[str], list[dict[str, Any]]]:
    """The answer to any query, in Python's types."""
    names: list[str] = []
    for name in table.column_names:  # a join can give two columns one name, and a row cannot
        unique, copy = name, 1
        while unique in names:
            unique, copy = f"{name}_{copy}", copy + 1
        names.append(unique)
    rows = zip(*map(_values, table.columns), strict=True)
    return names, [dict(zip(names, row, strict=True)) for row in rows]


def _values(column: pa.ChunkedArray) -> list[Any]:
    try:
        values: list[Any] = column.to_pylist()
    except (OverflowError, ValueError):  # a time that Python's types cannot hold
        return _as_text(column)
    if str(column.type) == "month_day_nano_interval":
        return [value and _iso_duration(*value) for value in values]
    return values


def _as_text(column: pa.ChunkedArray) -> list[str | None]:
    import duckdb  # only here, because the commands that read through a collector do without it
    import pyarrow as pa

    with duckdb.connect() as connection:
        connection.execute("set timezone = 'UTC'")
        texts = connection.from_arrow(pa.table({"value": column})).select("value::varchar")
        return [text for (text,) in texts.fetchall()]


def _iso_duration(months: int, days: int, nanoseconds: int) -> str:
    date = "".join(f"{count}{unit}" for count, unit in ((months, "M"), (days, "D")) if count)
    return f"P{date}T{Decimal(nanoseconds) / 10**9:f}S"


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_plain, value)]
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Decimal):  # what DuckDB's sum() of integers gives
        whole = value == value.to_integral_value() and abs(value) < 2**63
        return int(value) if whole else float(value)
    return value.hex() if isinstance(value, bytes) else str(value)


def _cell(value: Any) -> Any:
    if isinstance(value, list | dict | bool):
        return to_json(value)
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS):
        return "'" + value  # so that a spreadsheet does not run it as a formula
    return value
