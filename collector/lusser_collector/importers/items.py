"""The types that pass from a file to its format, and from the format to the batches."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from lusser_collector.common.records import Score
from lusser_collector.errors import BadInput
from lusser_collector.importers.files import FileContent
from lusser_collector.importers.runs import ImportedRun
from lusser_collector.importers.value_parsing import ValueParser


@dataclass(frozen=True)
class Problem:
    """A record that was left out."""

    place: str  # such as "line 3, span 2"; empty for the file as a whole
    reason: str


@dataclass(frozen=True)
class Record:
    """One JSON value, or one row of a table."""

    place: str
    value: Any
    array: str = ""  # names the array that it is an item of, if any

    def within(self, label: str, items: Iterable[Any]) -> Iterator["Record"]:
        for number, item in enumerate(items, 1):
            yield Record(f"{self.place}, {label} {number}", item)


@dataclass(frozen=True)
class Spans:
    """Spans of one resource and scope, as OTLP/JSON. An attribute's value may be bare."""

    place: str
    resource: Any
    scope: Any
    spans: Iterable[Any]
    first: int | None = 1  # the first span's number at `place`; None if it is alone there
    schema_urls: tuple[Any, Any] = (None, None)  # the resource's and the scope's


@dataclass(frozen=True)
class Encoded:
    """Spans that were protobuf already."""

    place: str
    request: bytes


@dataclass(frozen=True)
class Part:
    """A piece of a run. At the file's end, `assemble` gets all the pieces with the same key."""

    assemble: Callable[[list[Record], ValueParser], Iterable["Item"]]
    key: str
    record: Record


Item: TypeAlias = Spans | Encoded | ImportedRun | Score | Part | Problem


@dataclass(frozen=True)
class Format:
    """How to recognise one kind of record, and how to read it.

    `read` yields Spans for a trace, a Run for a transcript, a Part for a row of a run, or a Score.
    If it raises BadInput, the record is reported with its place and the import goes on.
    """

    recognises: Callable[[Mapping[str, Any]], bool]
    read: Callable[[Record, ValueParser], Iterable[Item]]
    long_lists: frozenset[str] = frozenset()  # keys whose lists may be too long for memory
    fits_header: Callable[[Collection[str]], bool] = lambda columns: False  # for a format in CSV
    # For a program's log: the other lines that are its own, in a file where one was recognised.
    claims: Callable[[Mapping[str, Any]], bool] | None = None


# For a file that is neither JSON nor CSV: its items, or None if it is of another kind.
BinaryFormat: TypeAlias = Callable[[FileContent], Iterable[Item | Record] | None]


def each(records: Iterable[Record], read: Callable[[Record], Iterable[Item]]) -> Iterator[Item]:
    """Read each record. One that raises BadInput becomes a Problem, and the rest go on."""
    for record in records:
        try:
            yield from read(record)
        except BadInput as error:
            yield Problem(record.place, str(error))
