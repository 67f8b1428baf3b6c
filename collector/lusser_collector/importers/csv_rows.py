"""Rows of a CSV file, however it was saved."""

import csv
import io
import re
from collections import deque
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import islice, zip_longest

from lusser_collector.errors import BadInput
from lusser_collector.importers.files import COMMENT_MARKS, MAX_RECORD, TOO_LARGE, FileContent
from lusser_collector.importers.items import Problem
from lusser_collector.importers.value_parsing import column_name

Row = dict[str, str]

_DELIMITERS = ",;\t|"
_DECORATION = re.compile(r"[-+=:]{3,}|\(\d+ rows?\)")  # as Markdown and SQL shells draw a table
_DOTTED = re.compile(r"(?:attributes|context|result)\.\S.*", re.IGNORECASE)
_INDEX = "context.span_id"
_MAX_TITLE_LINES = 50
_MAX_REREADS = 100  # without a limit, a file full of open quotes takes quadratic time


@dataclass(frozen=True)
class Header:
    line: int
    delimiter: str
    columns: list[str]


def find_header(content: FileContent, fits: Callable[[Collection[str]], bool]) -> Header | None:
    """The first line whose columns fit, with their names in lower case with underscores."""
    lines = islice(io.StringIO(content.head_text()), _MAX_TITLE_LINES)
    for number, line in enumerate(lines, 1):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if fits(columns := _columns(cells)):
                return Header(number, delimiter, columns)
    return None


def _columns(cells: list[str]) -> list[str]:
    """Phoenix's data frame has its span id twice, as its index and as a column."""
    columns = list(map(_column, cells))
    if columns.count(_INDEX) == 2:
        columns[columns.index(_INDEX)] = ""
    return columns


def _column(cell: str) -> str:
    """A data frame's dotted names keep their dots, because they are the names of attributes."""
    name = cell[:200].strip()
    if not _DOTTED.fullmatch(name):
        return column_name(name)
    return name if name[0].islower() else name.lower().replace(" ", "_")


def read_rows(content: FileContent, header: Header) -> Iterator[tuple[int, Row] | Problem]:
    """Each row that is not blank, with its line number. Cells stay text."""
    named = [column for column in header.columns if column]
    if twice := next((column for column in named if named.count(column) > 1), None):
        yield Problem(f"line {header.line}", f"Two columns are named {twice}. Rename one.")
        return
    width = len(header.columns)
    widths: set[int] = set()
    for line, cells, ended in _cells(content.text(), header):
        if cells is None:
            yield Problem(f"line {line}", "A quotation mark is out of place. Close or double it.")
        elif any(cells[width:]):
            reason = f"{len(cells)} cells for {width} columns. Quote any that holds a delimiter."
            yield Problem(f"line {line}", reason)
        elif any(cells) and not _is_comment(cells) and not _is_header(header, cells):
            if not ended and len(cells) < width and widths == {width}:
                yield Problem(f"line {line}", "The file ends within this row. Was it cut short?")
                continue
            widths.add(len(cells))
            row = dict(zip_longest(header.columns, cells[:width], fillvalue=""))
            row.pop("", None)  # the columns that have no name
            yield line, row


def _is_comment(cells: list[str]) -> bool:
    if cells[0].startswith(COMMENT_MARKS):
        return not any(cells[1:])
    return all(map(_DECORATION.fullmatch, filter(None, cells)))


def _is_header(header: Header, cells: list[str]) -> bool:
    """Files that were joined end to end have a header each."""
    pairs = zip(header.columns, cells, strict=False)
    return len(cells) > 1 and all(
        _column(cell) in (column, column or _INDEX) for column, cell in pairs
    )


def _cells(text: io.TextIOWrapper, header: Header) -> Iterator[tuple[int, list[str] | None, bool]]:
    """Each row's line, its cells, and whether a newline ends it.

    The cells are None for a row that cannot be split. If a quote in it was never closed, the lines
    after it are read again as rows of their own.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD))
    waiting: deque[str] = deque()
    taken: list[str] = []
    size = 0

    def next_line() -> str:
        nonlocal size
        line = waiting.popleft() if waiting else text.readline(MAX_RECORD + 1)
        size += len(line)
        if size > MAX_RECORD:
            raise BadInput(f"Line {number}: {TOO_LARGE}")
        taken.append(line)
        return line

    def split(lines: Iterator[str], *, strict: bool) -> list[str] | None:
        rows = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True, strict=strict)
        return next(rows, None)

    for _ in range(header.line):
        text.readline()
    number, rereads = header.line + 1, 0
    while True:
        try:
            if (cells := split(iter(next_line, ""), strict=True)) is None:
                return
        except csv.Error:
            balanced = "".join(taken).count('"') % 2 == 0 and len(taken) == 1
            cells = split(iter(taken), strict=False) if balanced else None  # as in: "a" , "b"
            if len(taken) > 1 and (rereads := rereads + 1) <= _MAX_REREADS:
                waiting.extendleft(reversed([line for line in taken[1:] if line]))
                del taken[1:]
        yield number, cells and [cell.strip() for cell in cells], taken[-1].endswith("\n")
        number, size = number + len(taken), 0
        taken.clear()
