"""A row for each span, as `lusser export` writes in CSV and Parquet.

The columns are those of `spans`, with `run_id`, `agent`, `start_ns`, `end_ns` and `extras`, which
has OTLP's seldom-set fields as JSON. Times are read from `start_ns` and `end_ns`, which a
spreadsheet would round.
"""

from collections.abc import Collection, Iterator

from lusser_collector.errors import BadInput
from lusser_collector.importers.items import Encoded, Format, Item, Record
from lusser_collector.importers.value_parsing import ValueParser
from lusser_collector.otlp.encode import to_protobuf
from lusser_collector.otlp.span_table import from_row

_NEEDED = ("trace_id", "span_id", "start_ns", "end_ns", "attributes")


def _fits(columns: Collection[str]) -> bool:
    return all(name in columns for name in _NEEDED)


def _read(record: Record, parser: ValueParser) -> Iterator[Item]:
    try:
        request = to_protobuf([from_row(record.value)])
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        raise BadInput(
            "An id, a time or a JSON cell of this span is damaged; a spreadsheet rounds long "
            "numbers. Export the file again."
        ) from None
    yield Encoded(record.place, request)


FORMAT = Format(_fits, _read, fits_header=_fits)
