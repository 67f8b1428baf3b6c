"""JSON of any size: one document, JSON lines, or documents end to end.

The standard decoder does the parsing, one record at a time. A streaming parser such as ijson will
not do: it refuses the NaN that Python writes, names no line, and cannot go on after a bad record.
"""

import json
import re
import tempfile
from collections.abc import Collection, Generator, Iterator
from contextlib import ExitStack
from functools import cached_property
from typing import IO, Any

from lusser_collector.errors import BadInput
from lusser_collector.importers.disk_list import DiskList
from lusser_collector.importers.files import COMMENT_MARKS, MAX_RECORD, TOO_LARGE
from lusser_collector.importers.items import Problem, Record
from lusser_collector.importers.json_values import check_nesting

WINDOW = 256 * 1024  # characters held in memory on each side of the reading position

_MAX_WRAPPING = 8
_SPACE = re.compile(r"[\s\ufeff\x1a\x1e\0]*")
# Title lines before the JSON. A line with a brace or a `"name":` is a broken record, not a title.
_TITLES = re.compile(r'(?:\s*+(?!\[)(?:[^{}"\n]|"(?!:))++\n)*')
_DECODER = json.JSONDecoder(strict=False)


def read_records(text: IO[str], long_lists: Collection[str]) -> Iterator[Record | Problem]:
    """Each outermost object, and each item of an outermost array.

    A long list under one of the given keys is kept on disk until its object ends, because fields
    that its items need may follow it. The list is valid until the next record is asked for.
    """
    return _Reader(text, long_lists).records()


class _BrokenRecord(Exception):
    def __init__(self, reason: str) -> None:
        self.reason = reason
        self.salvage: Any = None  # the record so far, with the list items before the fault


class _Reader:
    def __init__(self, text: IO[str], long_lists: Collection[str]) -> None:
        self._source = text
        self._long_lists = long_lists
        self._buffer = ""
        self._at = 0
        self._dropped = 0  # characters before the buffer
        self._ended = False
        self._damage: BadInput | None = None
        self._counted = 0  # how far into the buffer `_line` has been counted
        self._line = 1
        self._cleanup = ExitStack()

    def records(self) -> Iterator[Record | Problem]:
        arrays = 0
        item: int | None = None  # within an outermost array, how many items were seen
        self._peek()
        self._at = _TITLES.match(self._buffer, self._at).end()  # type: ignore[union-attr]
        while character := self._peek():
            if character == "[" and item is None:
                arrays, item = arrays + 1, 0
            elif character == "]" and item is not None:
                item = None
            elif self._buffer.startswith(COMMENT_MARKS, self._at):
                end = self._buffer.find("\n", self._at)
                self._at = end if end >= 0 else len(self._buffer) - 1
            elif character != ",":
                place = f"line {self._line_at(self._at)}"
                if item is not None:
                    item += 1
                    place += f", item {item}"
                still_inside = yield from self._record(place, str(arrays) if item else "")
                item = item if still_inside else None
                continue
            self._at += 1
        if self._damage:
            raise self._damage
        if item is not None:
            reason = "The file ends before its array does. Was it cut short?"
            yield Problem(f"line {self._line_at(self._at)}", reason)

    def _record(self, place: str, array: str) -> Generator[Record | Problem, None, bool]:
        start, indent = self._dropped + self._at, self._indent()
        with self._cleanup:
            try:
                if not array and self._peek() != "{":
                    raise _BrokenRecord("This line is not a JSON record. Mend it or take it out.")
                yield Record(place, self._value(0), array)
                return True
            except _BrokenRecord as broken:
                if broken.salvage and not array:
                    yield Record(place, broken.salvage)
                yield Problem(place, broken.reason)
            finally:
                self.__dict__.pop("_spill", None)
        self._at = max(start - self._dropped, 0)
        return self._skip_to_record(indent if array else None)

    def _indent(self) -> str | None:
        """The space before this value, if it is the first thing on its line."""
        _, newline, before = self._buffer[max(self._at - 40, 0) : self._at].rpartition("\n")
        return before if newline and not before.strip() else None

    def _skip_to_record(self, indent: str | None) -> bool:
        """Go to the next record at this indent. Returns whether it is in the same array."""
        sibling = "" if indent is None else rf"(?P<sibling>{indent}[{{\[]|\])|"
        start = re.compile(rf"\n(?={sibling}[{{\[])")
        while not (found := start.search(self._buffer, self._at)):
            if self._ended:
                self._at = len(self._buffer)
                return False
            self._at = max(len(self._buffer) - 64, self._at)
            self._fill(WINDOW)
        self._at = found.end()
        return found.lastgroup == "sibling"

    def _value(self, depth: int) -> Any:
        """Decode a value at once if it fits the window, or else member by member."""
        character = self._peek()
        if character in ("{", "[") and depth < _MAX_WRAPPING:
            try:
                return self._decode()
            except (ValueError, RecursionError):
                return self._object(depth) if character == "{" else self._list(depth)
        return self._whole()

    def _object(self, depth: int) -> dict[str, Any]:
        members: dict[str, Any] = {}
        held = 0
        for _ in self._entries("}"):
            if self._peek() != '"':
                raise self._syntax("Expecting a name in double quotes", self._at)
            start = self._dropped + self._at
            key = self._whole()
            if self._peek() != ":":
                raise self._syntax("Expecting ':'", self._at)
            self._at += 1
            try:
                members[key] = self._value(depth + 1) if key in self._long_lists else self._whole()
            except _BrokenRecord as broken:
                broken.salvage = broken.salvage and {**members, key: broken.salvage}
                raise
            held += 0 if key in self._long_lists else self._dropped + self._at - start
            if held > MAX_RECORD:
                raise _BrokenRecord(TOO_LARGE)
        return members

    def _list(self, depth: int) -> DiskList:
        items = DiskList(self._spill)
        try:
            for _ in self._entries("]"):
                items.append(self._value(depth + 1))
        except _BrokenRecord as broken:
            broken.salvage = items
            raise
        return items

    @cached_property
    def _spill(self) -> IO[bytes]:
        return self._cleanup.enter_context(tempfile.TemporaryFile())

    def _entries(self, closer: str) -> Iterator[None]:
        self._at += 1
        while self._peek() != closer:
            yield
            if self._peek() == ",":
                self._at += 1
            elif self._peek() != closer:
                raise self._syntax(f"Expecting ',' or '{closer}'", self._at)
        self._at += 1

    def _whole(self) -> Any:
        """Decode one value in memory, reading on until it ends or passes the limit."""
        self._peek()
        while True:
            try:
                return self._decode()
            except json.JSONDecodeError as error:
                cut = error.pos > len(self._buffer) - 16 or error.msg.startswith("Unterminated")
                if self._ended or not cut:
                    raise self._syntax(error.msg.removesuffix(" at"), error.pos) from None
            except ValueError:
                raise _BrokenRecord("A number has thousands of digits. Put it in quotes.") from None
            except RecursionError:
                raise _BrokenRecord("This record is nested too deeply. Flatten it.") from None
            ahead = len(self._buffer) - self._at
            if ahead > MAX_RECORD:
                raise _BrokenRecord(TOO_LARGE)
            self._fill(min(ahead * 3, MAX_RECORD + 1 - ahead))

    def _decode(self) -> Any:
        value, end = _DECODER.raw_decode(self._buffer, self._at)
        check_nesting(value)
        self._at = end
        return value

    def _syntax(self, message: str, at: int) -> _BrokenRecord:
        if at >= len(self._buffer) or message.startswith("Unterminated"):
            return _BrokenRecord("The file ends in the middle of this record. Was it cut short?")
        column = at - self._buffer.rfind("\n", 0, at)
        whole_line = column <= at or not self._dropped
        where = f"line {self._line_at(at)}" + (f", column {column}" if whole_line else "")
        return _BrokenRecord(f"Broken JSON ({message} at {where}). Mend the record or take it out.")

    def _peek(self) -> str:
        """The next character that is not space; empty at the end."""
        while True:
            self._at = _SPACE.match(self._buffer, self._at).end()  # type: ignore[union-attr]
            if self._ended or len(self._buffer) - self._at >= WINDOW:
                return self._buffer[self._at : self._at + 1]
            self._fill(WINDOW)

    def _fill(self, wanted: int) -> None:
        drop = max(self._at - WINDOW, 0)
        self._line_at(drop)
        pieces = [self._buffer[drop:]]
        self._at, self._counted, self._dropped = self._at - drop, 0, self._dropped + drop
        while wanted > 0 and not self._ended:
            try:
                piece = self._source.readline(WINDOW)
            except BadInput as damage:
                piece, self._damage = "", damage
            pieces.append(piece)
            wanted -= len(piece)
            self._ended = not piece
        self._buffer = "".join(pieces)

    def _line_at(self, at: int) -> int:
        self._line += self._buffer.count("\n", self._counted, at)
        self._line -= self._buffer.count("\n", at, self._counted)
        self._counted = at
        return self._line
