"""The file formats. Each is written page after page."""

from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO

import pyarrow as pa

from lusser_collector.common import quick_json
from lusser_collector.common.records import Json, Span
from lusser_collector.common.rendering import to_csv
from lusser_collector.export.outgoing import assessment_spans, spans_for_viewers, with_fingerprints
from lusser_collector.otlp import encode as otlp
from lusser_collector.otlp import span_table, tagged
from lusser_collector.store.reading.pages import Page

FormatWriter = Callable[[Iterable[Page], BinaryIO], None]

_PARQUET_TYPES = {
    "started_at": pa.timestamp("us", "UTC"),
    "duration_ms": pa.float64(),
    "start_ns": pa.int64(),
    "end_ns": pa.int64(),
}


def _protobuf(pages: Iterable[Page], file: BinaryIO) -> None:
    for page in pages:
        file.write(otlp.to_protobuf(spans_for_viewers(page)))


def _json(
    opening: bytes, convert: Callable[[list[Span]], list[Json]], closing: bytes
) -> FormatWriter:
    """One document on one line, which readers of JSON and of JSON Lines both take."""

    def write(pages: Iterable[Page], file: BinaryIO) -> None:
        file.write(opening)
        separator = b""
        for page in pages:
            for item in convert(spans) if (spans := spans_for_viewers(page)) else ():
                file.write(separator + quick_json.dumps(item))
                separator = b","
        file.write(closing + b"\n")

    return write


def _rows(page: Page) -> Iterator[Json]:
    spans = [(span, page.runs.get((span.trace_id, span.span_id))) for span in page.spans]
    for span, run_id in (*spans, *assessment_spans(page)):
        yield span_table.to_row(with_fingerprints(span), run_id, page.agents.get(run_id or ""))


def _csv(pages: Iterable[Page], file: BinaryIO) -> None:
    file.write(to_csv(span_table.COLUMNS, []).encode())
    for page in pages:
        file.write(to_csv(span_table.COLUMNS, _rows(page), header=False).encode())


def _parquet(pages: Iterable[Page], file: BinaryIO) -> None:
    from pyarrow import parquet

    schema = pa.schema({name: _PARQUET_TYPES.get(name, pa.string()) for name in span_table.COLUMNS})
    with parquet.ParquetWriter(file, schema, compression="zstd") as writer:
        for page in pages:
            writer.write_table(pa.Table.from_pylist([*_rows(page)], schema))


WRITERS: dict[str, FormatWriter] = {
    "otlp-json": _json(b'{"resourceSpans":[', otlp.to_json_resources, b"]}"),
    "otlp-protobuf": _protobuf,
    "jaeger-json": _json(b'{"data":[', tagged.to_jaeger, b"]}"),
    "zipkin-json": _json(b"[", tagged.to_zipkin, b"]"),
    "parquet": _parquet,
    "csv": _csv,
}
