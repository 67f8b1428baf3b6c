"""`lusser export`: the runs that were asked for, to a file, standard output or an endpoint."""

import gzip
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, cast

import pyarrow as pa

from lusser.util.home import find_home
from lusser_collector.analysis import runs, values
from lusser_collector.analysis.filter import Filter, given
from lusser_collector.analysis.selection import Selection
from lusser_collector.client import ConnectionLease
from lusser_collector.common.durable import put_in_place
from lusser_collector.errors import BadInput, Unavailable
from lusser_collector.export.delivery import TargetQueue
from lusser_collector.export.files import WRITERS
from lusser_collector.export.outgoing import spans_for_viewers
from lusser_collector.export.targets import read_target
from lusser_collector.store.reading.pages import Page, pages_of_runs
from lusser_collector.store.snapshot import write_snapshot

SNAPSHOT = "duckdb"

_BY_SUFFIX = {
    ".pb": "otlp-protobuf",
    ".binpb": "otlp-protobuf",
    ".parquet": "parquet",
    ".csv": "csv",
    ".duckdb": SNAPSHOT,
}
_BINARY = ("otlp-protobuf", "parquet")
_MAX_WAIT_SECONDS = 10.0
_RUNS_AN_ANSWER = 500_000


@dataclass
class Exported:
    runs: int
    spans: int = 0
    verdicts: int = 0
    scores: int = 0
    rejected: int = 0


def export_to_file(
    names: Sequence[str], filter: Filter, format: str | None, path: Path | None
) -> Exported:
    """Without a path, to standard output. Without a format, the path's suffix decides."""
    packed = bool(path and path.suffix.lower() == ".gz")
    suffix = Path(path.stem if packed else path.name).suffix.lower() if path else ""
    format = format or _BY_SUFFIX.get(suffix, "otlp-json")
    if format == SNAPSHOT and (not path or packed or _is_stream(path)):
        raise BadInput("A snapshot is a database file. Name one: --output history-copy.duckdb.")
    if not path and format in _BINARY and sys.stdout.isatty():
        raise BadInput(f"{format} is not text. Name a file with --output.")
    with ExitStack() as stack:
        draft = path and stack.enter_context(_replacing(path))
        source = _Source(stack.enter_context(ConnectionLease()), names, filter)
        if draft and format == SNAPSHOT:
            return Exported(*write_snapshot(source.query, draft, source.run_ids))
        file = stack.enter_context(draft.open("wb")) if draft else sys.stdout.buffer
        if packed:
            file = cast(BinaryIO, stack.enter_context(gzip.GzipFile("", "wb", 6, file)))
        WRITERS[format](source.pages(), file)
        return source.exported


def export_to_endpoint(
    names: Sequence[str], filter: Filter, format: str | None, url: str
) -> Exported:
    target = read_target(url)
    wire_format = "zipkin-json" if target.is_zipkin else "otlp-protobuf"
    if format not in (None, wire_format):
        raise BadInput(
            f"{target.label} is sent {wire_format}. Leave out --format; "
            "an address that ends in /api/v2/spans gets Zipkin JSON, and any other OTLP."
        )
    waited = {"seconds": 0.0, "sent": 0}

    def pause(reason: str, seconds: float) -> None:
        before = waited["seconds"] if waited["sent"] == delivery.sent else 0
        waited.update(seconds=before + seconds, sent=delivery.sent)
        if waited["seconds"] > _MAX_WAIT_SECONDS:
            raise Unavailable(
                f"{target.label} does not take spans ({reason}); {delivery.sent:,} were sent. "
                f"{target.advice}, and export again."
            )
        time.sleep(seconds)

    with ConnectionLease() as lease, closing(TargetQueue(target, pause)) as delivery:
        source = _Source(lease, names, filter)
        for page in source.pages():
            delivery.send(spans_for_viewers(page))
        while delivery.set_aside:
            delivery.wait()
            delivery.retry()
    source.exported.rejected = delivery.rejected
    return source.exported


class _Source:
    def __init__(self, lease: ConnectionLease, names: Sequence[str], filter: Filter) -> None:
        self._lease = lease
        selection = Selection(lease.take(), filter)
        self.exported = Exported(runs.count(selection))
        self.run_ids = self._choose(selection, names) if names or given(filter) else None

    def query(self, sql: str, params: Any) -> pa.Table:
        return self._lease.take().query(sql, params)

    def pages(self) -> Iterator[Page]:
        for page in pages_of_runs(self.query, self.run_ids):
            self.exported.spans += len(page.spans)
            self.exported.verdicts += len(page.verdicts)
            self.exported.scores += len(page.scores)
            yield page

    def _choose(self, selection: Selection, names: Sequence[str]) -> pa.ChunkedArray:
        if names:
            named = [runs.find(Selection(selection.connection), name) for name in names]
            sql = "select run_id from runs where run_id in (select unnest($ids::varchar[]))"
            answers = [selection.table(sql, ids=named)]
        else:
            parts = 1 + self.exported.runs // _RUNS_AN_ANSWER
            sql = f"select run_id from runs where hash(run_id) % {parts} = $part"
            answers = [selection.table(sql, part=part) for part in range(parts)]
        run_ids = pa.concat_tables(answers)["run_id"]
        if not run_ids:
            why = values.why_empty(selection)
            raise BadInput(why or "The filter leaves out the runs that you named. Drop either.")
        self.exported.runs = len(run_ids)
        return run_ids


def _is_stream(path: Path) -> bool:
    return path.exists() and not path.is_file() and not path.is_dir()


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """Yields a draft that replaces `path` on success, so a failed export changes nothing."""
    if _is_stream(path):
        yield path
        return
    path = path.resolve()
    if path.is_file() and path.is_relative_to(find_home().resolve()):
        raise BadInput(f"{path} is a file of Lusser's home, and is kept. Name one outside it.")
    if path.is_dir() or not path.parent.is_dir():
        raise BadInput(f"{path} cannot be written. Name a file in a folder that exists.")
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".lusser-") as folder:
        yield (draft := Path(folder) / "draft")
        put_in_place(draft, path)
