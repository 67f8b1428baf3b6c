"""Importing files, folders and standard input."""

import io
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from lusser_collector.client import ConnectionLease
from lusser_collector.errors import BadInput, Denied
from lusser_collector.importers.batches import ImportOptions, joined_batches, read_batches
from lusser_collector.importers.items import Problem
from lusser_collector.importers.joins import Joins
from lusser_collector.importers.reading import NotTraces
from lusser_collector.store.reading.unread import unread, with_example

STANDARD_INPUT = Path("-")


@dataclass(frozen=True)
class Source:
    path: Path
    size: int | None  # unknown for a pipe
    asked_for: bool  # by name, and not merely found in a folder

    def __str__(self) -> str:
        return "standard input" if self.path == STANDARD_INPUT else str(self.path)


@dataclass
class ImportResult:
    files: int = 0
    bytes_read: int = 0
    stored: int = 0
    repeated: int = 0
    replaced: int = 0  # of the repeated spans; see Receipt
    outranked: int = 0
    unread: str | None = None  # a sentence about what was not understood
    problems: int = 0
    skipped: list[Path] = field(default_factory=list)
    warnings: set[str] = field(default_factory=set)


def find_sources(paths: Iterable[Path]) -> list[Source]:
    """Raises OSError for a path that is not there, before anything has been imported."""
    sources = []
    for path in paths:
        if path == STANDARD_INPUT:
            sources.append(Source(path, None, asked_for=True))
        elif path.is_dir():
            sources += [Source(one, one.stat().st_size, asked_for=False) for one in _walk(path)]
        else:
            sources.append(Source(path, path.stat().st_size or None, asked_for=True))
    return sources


def _walk(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and not path.is_symlink() and not _holds_tool_results(path):
            yield from _walk(path)


def _holds_tool_results(folder: Path) -> bool:
    """Claude Code saves long results beside their session. One may look like a log of runs."""
    return folder.name == "tool-results" and Path(f"{folder.parent}.jsonl").is_file()


def import_sources(
    sources: Iterable[Source],
    options: ImportOptions,
    report: Callable[[str], None],
    progress: Callable[[ImportResult], None] = lambda result: None,
) -> ImportResult:
    """`report` gets a line for each thing wrong with a file. Errors of the store are raised."""
    with ConnectionLease() as store:
        importer = _Importer(store, options, report, progress)
        for source in sources:
            importer.add(source)
        importer.finish()
    return importer.result


@dataclass
class _Importer:
    store: ConnectionLease
    options: ImportOptions
    report: Callable[[str], None]
    progress: Callable[[ImportResult], None]
    result: ImportResult = field(default_factory=ImportResult)
    joins: Joins = field(default_factory=Joins)
    traces: set[str] = field(default_factory=set)

    def add(self, source: Source) -> None:
        try:
            piped = source.path == STANDARD_INPUT
            opened = nullcontext(sys.stdin.buffer) if piped else source.path.open("rb")
        except OSError as error:
            self._problem(source, Problem("", f"{error.strerror}. Check its permissions."))
            return
        before = self.result.bytes_read

        def warn(warning: str) -> None:
            self.result.warnings.add(f"{source}: {warning}")

        with opened as file:
            stream = _CountingReader(cast(io.BufferedIOBase, file), self._advance)
            try:
                path = None if piped else source.path.resolve()
                for batch in read_batches(
                    stream, self.options, self._traces_of, warn, path=path, joins=self.joins
                ):
                    self._send(source, batch)
                self.result.files += 1
            except NotTraces as error:
                if source.asked_for:
                    self._problem(source, Problem("", str(error)))
                else:
                    self.result.skipped.append(source.path)
        self._advance(max(before + (source.size or 0) - self.result.bytes_read, 0))

    def finish(self) -> None:
        for batch in joined_batches(self.joins, self._traces_of_spans):
            self._send(None, batch)
        # A token may have only the right to send, and an older collector keeps no such count.
        with suppress(Denied, BadInput):
            if self.traces and (found := unread(self.store.take().query, self.traces)):
                self.result.unread = with_example(found)

    def _send(self, source: Source | None, batch: bytes | Problem) -> None:
        if isinstance(batch, Problem):
            self._problem(source, batch)
            return
        connection = self.store.take()
        try:
            receipt = connection.ingest([batch])
        except BadInput as error:  # such as one span that is over the collector's limit
            self._problem(source, Problem("", str(error)))
            return
        self.result.stored += receipt.stored
        self.result.repeated += receipt.repeated
        self.result.replaced += receipt.replaced
        self.result.outranked += receipt.outranked
        self.traces |= _traces_in(batch)
        if receipt.rejected:
            reason = f"{receipt.rejected} refused by the store: {'; '.join(receipt.reasons)}"
            self._problem(source, Problem("", reason), receipt.rejected)
        else:
            self.result.warnings.update(receipt.reasons)
        self.progress(self.result)

    def _problem(self, source: Source | None, problem: Problem, count: int = 1) -> None:
        self.result.problems += count
        place = ", ".join(filter(None, [str(source or ""), problem.place]))
        self.report(f"{place}: {problem.reason}" if place else problem.reason)

    def _advance(self, size: int) -> None:
        self.result.bytes_read += size
        self.progress(self.result)

    def _traces_of(self, run_ids: Collection[str]) -> dict[str, str]:
        found = self.store.take().query(
            "select run_id, trace_id from runs where run_id in (select unnest(?))", [list(run_ids)]
        )
        return {row["run_id"]: row["trace_id"] for row in found.to_pylist()}

    def _traces_of_spans(self, span_ids: Collection[str]) -> dict[str, str]:
        found = self.store.take().query(
            "select span_id, trace_id from spans where span_id in (select unnest(?))",
            [list(span_ids)],
        )
        return {row["span_id"]: row["trace_id"] for row in found.to_pylist()}


def _traces_in(batch: bytes) -> set[str]:
    resources = ExportTraceServiceRequest.FromString(batch).resource_spans
    scopes = (scope for resource in resources for scope in resource.scope_spans)
    return {span.trace_id.hex() for scope in scopes for span in scope.spans}


class _CountingReader(io.BufferedIOBase):
    def __init__(self, stream: io.BufferedIOBase, count: Callable[[int], None]) -> None:
        self._stream = stream
        self._count = count

    def read1(self, size: int = -1, /) -> bytes:
        data = self._stream.read1(size)
        self._count(len(data))
        return data
