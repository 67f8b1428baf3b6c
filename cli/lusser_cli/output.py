"""Printing. Text from spans is never markup, and never reaches the terminal as control codes."""

import re
import sys
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from lusser_collector.formats import Row, to_csv, to_json

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """One line, with control characters spelled out."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def say(message: str = "") -> None:
    print(printable(message), flush=True)


def warn(message: str) -> None:
    print(f"lusser: {printable(' '.join(message.split()))}", file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    # JSON escapes the C0 controls itself, but for the line breaks of its own layout.
    lines = to_json(value, indent=True).split("\n")
    print("\n".join(_CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", line) for line in lines))


def print_rows(
    columns: Sequence[str], rows: Sequence[Row], format: str = "table", *, title: str | None = None
) -> None:
    if format == "json":
        print_json([{column: row[column] for column in columns} for row in rows])
    elif format == "csv":
        lines = to_csv(columns, rows).splitlines(keepends=True)
        shown = (printable(line.rstrip("\r\n")) + "\n" for line in lines)
        sys.stdout.writelines(shown if sys.stdout.isatty() else lines)
    else:
        if title:
            say(title)
        _print_table(columns, rows)


def _print_table(columns: Sequence[str], rows: Sequence[Row]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column in columns:
        numeric = any(type(row[column]) in (int, float) for row in rows)
        table.add_column(_cell(column), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(_cell(row[column]) for column in columns))
    # A pipe has no width to fit, and folded ids cannot be searched for.
    Console(width=None if sys.stdout.isatty() else 100_000).print(table)


def _cell(value: Any) -> Text:
    match value:
        case None:
            return Text("-", style="dim")
        case float():
            text = f"{value:.6g}" if abs(value) < 1e5 else f"{value:.1f}"
        case datetime():
            text = value.strftime("%Y-%m-%d %H:%M:%S %Z").rstrip()
        case list() if all(isinstance(item, str) for item in value):
            text = ", ".join(value)
        case list() | dict() | bool():
            text = to_json(value)
        case _:
            text = str(value)
    return Text(printable(text))
