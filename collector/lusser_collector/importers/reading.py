"""One file's content as items: its format is told from what it holds, a record at a time."""

import io
import pickle
import re
import sqlite3
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import groupby, islice
from typing import Any

from lusser_collector.common.records import Score
from lusser_collector.errors import BadInput, Unavailable
from lusser_collector.importers.csv_rows import find_header, read_rows
from lusser_collector.importers.disk_list import DiskList
from lusser_collector.importers.files import FileContent, unpack
from lusser_collector.importers.formats import BINARY_FORMATS, FORMATS
from lusser_collector.importers.items import (
    Encoded,
    Format,
    Item,
    Part,
    Problem,
    Record,
    Spans,
    each,
)
from lusser_collector.importers.json_records import read_records
from lusser_collector.importers.runs import ImportedRun
from lusser_collector.importers.value_parsing import ValueParser

MAX_PARTS = 100_000  # steps or loose messages of one run

# Keys under which APIs and scripts wrap the records themselves.
_WRAPPERS = ("data", "result", "results", "trace", "traces", "runs", "steps", "spans", "records")
# The start of a long list is kept when a file is cut short, but half of a step's `result` is not.
_LONG_LISTS = set(_WRAPPERS).union(*(format.long_lists for format in FORMATS)) - {"result"}
_MAX_WRAPPING = 6
_MAX_UNRECOGNISED = 1000  # records at the start, after which the file is given up
_JSON_START = re.compile(r'[\s\ufeff\x1e]*(?:\[\s*)*(?:\{\s*["}]|\])')
_OTHER_KINDS = {
    b"PK\3\4": "a zip archive or a workbook. Unpack it, or save the sheet as CSV",
}
_UNRECOGNISED = (
    "Not a trace, a transcript or a step log (which needs run_id and tool). "
    "See `lusser import --help` for the formats."
)


class NotTraces(BadInput):
    """The file is in none of the formats."""


@dataclass(frozen=True)
class _Unrecognised(Problem):
    record: Record


def read_items(
    stream: io.BufferedIOBase, parser: ValueParser
) -> Iterator[Spans | Encoded | ImportedRun | Score | Problem]:
    """Raises NotTraces, before it yields anything, for a file of no known format."""
    with closing(_Parts()) as parts:
        try:
            for item in _items(_records(unpack(stream)), parser):
                if isinstance(item, Part):
                    parts.add(item)
                else:
                    yield item
        except NotTraces:
            raise
        except BadInput as error:
            yield Problem("", str(error))
        yield from parts.assemble(parser)


def _records(content: FileContent) -> Iterable[Record | Item]:
    for read in BINARY_FORMATS:
        if (items := read(content)) is not None:
            return items
    for magic, kind in _OTHER_KINDS.items():
        if content.head.startswith(magic):
            raise NotTraces(f"The file is {kind}.")
    head = content.head_text()
    if not _JSON_START.match(head):
        if header := find_header(content, _is_header):
            rows = read_rows(content, header)
            return (r if isinstance(r, Problem) else Record(f"line {r[0]}", r[1]) for r in rows)
        # A title, or the end of a line that was cut, may come before the JSON.
        starts = islice(re.finditer(r"(?m)^.", head), 5)
        if not any(_JSON_START.match(head, start.start()) for start in starts):
            if content.damage:
                raise content.damage
            raise NotTraces(_UNRECOGNISED if head.strip() else "The file is empty. Check its path.")
    return read_records(content.text(), _LONG_LISTS)


def _is_header(columns: Collection[str]) -> bool:
    return any(format.fits_header(columns) for format in FORMATS)


def _format(value: Any, log: Format | None) -> Format | None:
    """`log` is the format of the program's log that the file has turned out to be."""
    if not isinstance(value, dict):
        return None
    found = next((format for format in FORMATS if format.recognises(value)), None)
    is_claimed = log and log.claims and log.claims(value) and not (found and found.claims)
    return log if is_claimed else found


def _items(records: Iterable[Record | Item], parser: ValueParser) -> Iterator[Item]:
    held: list[Problem] | None = []  # reported once a record of a known format appears
    log: Format | None = None
    for outer in records:
        for found in _unwrap(outer, 0, log) if isinstance(outer, Record) else [outer]:
            if held is not None and isinstance(found, Problem):
                held.append(found)
                if len(held) >= _MAX_UNRECOGNISED:
                    raise _refusal(held)
                continue
            log = found[0] if isinstance(found, tuple) and found[0].claims else log
            for one in held or ():
                if log and isinstance(one, _Unrecognised) and _format(one.record.value, log):
                    yield from _read(log, one.record, parser)
                else:
                    yield one
            held = None
            yield from _read(*found, parser) if isinstance(found, tuple) else [found]
    if held is not None:
        raise _refusal(held)


def _refusal(problems: list[Problem]) -> BadInput:
    if broken := next((one for one in problems if one.reason != _UNRECOGNISED), None):
        return BadInput(f"{broken.place}: {broken.reason}")
    return NotTraces(_UNRECOGNISED if problems else "The file holds no record. Check its source.")


def _unwrap(
    record: Record, depth: int, log: Format | None
) -> Iterator[tuple[Format, Record] | Problem]:
    value = record.value
    if format := _format(value, log):
        yield format, record
    elif depth < _MAX_WRAPPING and isinstance(value, list | DiskList):
        for number, item in enumerate(value, 1):
            yield from _unwrap(
                Record(f"{record.place}, item {number}", item, record.place), depth + 1, log
            )
    elif depth < _MAX_WRAPPING and (key := _wrapper(value)):
        yield from _unwrap(Record(f"{record.place}, {key}", value[key]), depth + 1, log)
    elif value != {} or depth:  # an empty export request
        yield _Unrecognised(record.place, _UNRECOGNISED, record)


def _wrapper(value: Any) -> str | None:
    keys = _WRAPPERS if isinstance(value, dict) else ()
    return next((key for key in keys if isinstance(value.get(key), dict | list | DiskList)), None)


def _read(format: Format, record: Record, parser: ValueParser) -> Iterator[Item]:
    return each([record], lambda one: format.read(one, parser))


class _Parts:
    """Groups the parts of runs on disk, because they may lie anywhere in a file of any size."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("")  # private and temporary
        self._database.execute("create table parts (key blob, part blob)")

    def add(self, part: Part) -> None:
        key = f"{part.assemble.__module__} {part.key}".encode(errors="surrogatepass")
        self._execute("insert into parts values (?, ?)", key, pickle.dumps(part))

    def assemble(self, parser: ValueParser) -> Iterator[Any]:
        rows = self._execute("select key, part from parts order by key, rowid")
        for _, group in groupby(rows, key=lambda row: row[0]):
            parts: list[Part] = [pickle.loads(row[1]) for row in islice(group, MAX_PARTS + 1)]
            yield from each([parts[0].record], partial(_assemble, parts, parser))

    def _execute(self, sql: str, *params: bytes) -> sqlite3.Cursor:
        try:
            return self._database.execute(sql, params)
        except sqlite3.OperationalError as error:
            raise Unavailable(f"No room to sort the file ({error}). Set TMPDIR.") from None

    def close(self) -> None:
        self._database.close()


def _assemble(parts: list[Part], parser: ValueParser, first: Record) -> Iterable[Item]:
    if len(parts) > MAX_PARTS:
        raise BadInput(f"This run is over the limit of {MAX_PARTS:,} steps. Split it.")
    return parts[0].assemble([part.record for part in parts], parser)
