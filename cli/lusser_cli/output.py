"""Printing. Text from spans is never markup, and never reaches the terminal as control codes."""

from __future__ import annotations

import io
import re
import shutil
import sys
import textwrap
from collections.abc import Collection, Sequence
from datetime import datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from rich.cells import cell_len, chop_cells

from lusser_collector.common.rendering import Row, names_and_rows, to_csv, to_json

if TYPE_CHECKING:
    import pyarrow as pa

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_RANDOM_ID = re.compile(r"[0-9a-f]{32}")
_EMPTY = (None, "", "-")
_GAP = "  "
_PAGE_WIDTH = 100  # prose is hard to read when it is wider
_NARROWEST = 8
_WIDEST_PADDING = 200  # so that one huge cell does not widen every row

# A file or a pipe gets UTF-8 whatever the locale, and a terminal an escape for what it lacks.
# Line ends stay as they are written, or Windows would double the carriage returns of CSV.
for _stream in (sys.stdout, sys.stderr):
    if isinstance(_stream, io.TextIOWrapper):
        _stream.reconfigure(errors="backslashreplace")
        if not _stream.isatty():
            _stream.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")


def printable(text: str) -> str:
    """One line, with control characters spelled out."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def brief(run_id: str) -> str:
    """The start of a random id is enough to name a run by."""
    return run_id[:12] if _RANDOM_ID.fullmatch(run_id) else run_id


def say(message: str = "") -> None:
    print(printable(message), flush=True)


def warn(message: str) -> None:
    print(f"lusser: {printable(' '.join(message.split()))}", file=sys.stderr, flush=True)


def page_width() -> int:
    return min(_PAGE_WIDTH, shutil.get_terminal_size((_PAGE_WIDTH, 0)).columns)


def heading(title: str) -> None:
    if not sys.stdout.isatty():
        print(f"\n{printable(title)}")
        return
    from rich.console import Console  # which also knows Windows' console without escape codes

    Console().out(f"\n{printable(title)}", style="bold", highlight=False)


def paragraph(text: str, lead: str = "  ") -> None:
    """Wrapped to the page. Lines after the first are indented as far as `lead` reaches."""
    lead = printable(lead)
    lines = _wrap(printable(text), max(_NARROWEST, page_width() - cell_len(lead)))
    print(lead + ("\n" + " " * cell_len(lead)).join(lines))


def print_json(value: Any) -> None:
    # JSON escapes the C0 controls itself, but for the line breaks of its own layout.
    lines = to_json(value, indent=True).split("\n")
    print("\n".join(_CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", line) for line in lines))


def print_table(table: pa.Table, format: str = "table") -> None:
    print_rows(*names_and_rows(table), format)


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
        numbers = (int, float, Decimal)
        right = {name for name in columns if any(type(row[name]) in numbers for row in rows)}
        # A pipe has no width to fit, and folded ids cannot be searched for.
        width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
        _grid(columns, [[_text(row[name]) for name in columns] for row in rows], right, width, "")


def print_figures(rows: Sequence[Row], *, left: Collection[str] = ()) -> None:
    """A table inside a page, less its empty columns. All but the first and `left` align right."""
    if rows:
        columns = [name for name in rows[0] if any(row[name] not in _EMPTY for row in rows)]
        cells = [[_text(row[name], grouped=True) for name in columns] for row in rows]
        _grid(columns, cells, set(columns[1:]) - set(left), page_width(), "  ")


def _grid(
    columns: Sequence[str],
    rows: list[list[str]],
    right: Collection[str],
    width: int | None,
    indent: str,
) -> None:
    header = [printable(name) for name in columns]
    widths = [
        min(_WIDEST_PADDING, max(map(cell_len, cells))) for cells in zip(header, *rows, strict=True)
    ]
    room = sum(widths) if width is None else width - len(indent) - len(_GAP) * (len(widths) - 1)
    while sum(widths) > room and max(widths) > _NARROWEST:
        widths[widths.index(max(widths))] -= 1
    for row in (header, ["-" * size for size in widths], *rows):
        folded = [_wrap(*each) if width else [each[0]] for each in zip(row, widths, strict=True)]
        for number in range(max(map(len, folded))):
            cells = []
            for name, lines, size in zip(columns, folded, widths, strict=True):
                text = lines[number] if number < len(lines) else ""
                padding = " " * (size - cell_len(text))
                cells.append(padding + text if name in right else text + padding)
            print((indent + _GAP.join(cells)).rstrip())


def _wrap(text: str, width: int) -> list[str]:
    if cell_len(text) <= width:
        return [text]
    lines = textwrap.wrap(text, width, break_on_hyphens=False)
    return [part for line in lines for part in chop_cells(line, width)]  # some letters are wide


def _text(value: Any, *, grouped: bool = False) -> str:
    match value:
        case None:
            text = "-"
        case float():
            text = f"{value:.6g}" if abs(value) < 1e5 else f"{value:.1f}"
        case datetime():
            text = value.strftime("%Y-%m-%d %H:%M:%S %Z").rstrip()
        case list() if all(isinstance(item, str) for item in value):
            text = ", ".join(value)
        case list() | dict() | bool():
            text = to_json(value)
        case int() if grouped:
            text = f"{value:,}"
        case _:
            text = str(value)
    return printable(text)
