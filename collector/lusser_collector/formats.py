"""Rows as JSON and CSV, in which users' text stays text."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

import orjson

Row = Mapping[str, Any]

_FORMULA_STARTS = ("=", "+", "-", "@")


def to_json(value: Any, *, indent: bool = False) -> str:
    """Always valid JSON: NaN and infinity become null."""
    options = orjson.OPT_NON_STR_KEYS | (orjson.OPT_INDENT_2 if indent else 0)
    return orjson.dumps(value, default=_plain, option=options).decode()


def to_csv(columns: Sequence[str], rows: Iterable[Row], *, header: bool = True) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    if header:
        writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row[column]) for column in columns] for row in rows)
    return text.getvalue()


def _plain(value: Any) -> Any:
    if isinstance(value, Decimal):  # what DuckDB's sum() of integers gives
        whole = value == value.to_integral_value() and abs(value) < 2**63
        return int(value) if whole else float(value)
    return value.hex() if isinstance(value, bytes) else str(value)


def _cell(value: Any) -> Any:
    if isinstance(value, list | dict | bool):
        return to_json(value)
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS):
        return "'" + value  # or a spreadsheet would run it
    return value
