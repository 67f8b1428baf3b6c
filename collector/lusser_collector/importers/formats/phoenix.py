"""Phoenix: spans from its API or its data frame, and their annotations."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from lusser_collector.common.records import Json
from lusser_collector.dialects.openinference import KIND
from lusser_collector.dialects.values import python_literal
from lusser_collector.importers.formats.sdk_span import read_span
from lusser_collector.importers.items import Format, Item, Record, each
from lusser_collector.importers.json_values import dig, first, listed
from lusser_collector.importers.observations import fields, hex_id, scores, structure
from lusser_collector.importers.value_parsing import ValueParser, label

_COLUMN = "attributes."
_NUMBERS = (f"{_COLUMN}llm.token_count.", f"{_COLUMN}llm.cost.")
_WHOLE = ("metadata", "input.value", "output.value")  # Phoenix parses these objects' JSON text.


def _fits(columns: Collection[str]) -> bool:
    is_span = "span_kind" in columns and ("context" in columns or "context.span_id" in columns)
    return is_span or {"span_id", "annotator_kind"}.issubset(columns)


def _read(record: Record, parser: ValueParser) -> Iterator[Item]:
    row = {key: it for key, it in record.value.items() if it not in (None, "") and it == it}
    if "annotator_kind" in record.value:
        yield from _annotation(row, "", row.get("span_id"), parser)
        return
    context = fields(row.get("context")) or {
        name: row.get(f"context.{name}") for name in ("trace_id", "span_id")
    }
    columns = {
        key.removeprefix(_COLUMN): _attribute(key, it, parser)
        for key, it in row.items()
        if key.startswith(_COLUMN)
    }
    kind = {} if row.get("span_kind") in (None, "UNKNOWN") else {KIND: row["span_kind"]}
    span = row | {
        "context": context,
        "status": {"status_code": row.get("status_code"), "description": row.get("status_message")},
        "attributes": kind | dict(_flat(fields(row.get("attributes")) | columns)),
        "events": _cell(row.get("events")),
    }
    yield read_span(record.place, span, parser)
    yield from each(
        record.within("annotation", listed(row.get("annotations"))),
        lambda one: _annotation(
            fields(one.value), hex_id(context.get("trace_id"), 32), context.get("span_id"), parser
        ),
    )


def _attribute(key: str, value: Any, parser: ValueParser) -> Any:
    if key.startswith(_NUMBERS) and isinstance(value, str):
        return parser.number(value, key)
    return value if key.endswith(".value") else _cell(value)


def _cell(value: Any) -> Any:
    """In CSV, a list or an object is as Python prints it."""
    is_printed = isinstance(value, str) and value.startswith(("[{'", "{'", "[]"))
    return python_literal(value) if is_printed else value


def _flat(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Phoenix nests the attributes that OpenInference sent flat."""
    for key, value in values.items():
        name = f"{prefix}{key}"
        if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
            value = value if name in _WHOLE else dict(enumerate(value))
        if isinstance(value, dict) and name not in _WHOLE:
            yield from _flat(value, f"{name}.")
        else:
            yield name, value


def _annotation(row: Json, trace_id: str, span_id: Any, parser: ValueParser) -> Iterator[Item]:
    result = structure(row.get("result")) or {
        name: first(row, f"result.{name}", name) for name in ("score", "label", "explanation")
    }
    yield from scores(
        first(row, "name", "annotation_name"),
        dig(result, "score"),
        word=dig(result, "label"),
        comment=dig(result, "explanation"),
        trace_id=trace_id,
        span_id=hex_id(span_id, 16),
        source="person" if row.get("annotator_kind") == "HUMAN" else "program",
        scored_by=label(first(row, "user_id", "identifier")),
        at_ns=parser.time_ns(first(row, "updated_at", "created_at"), "updated_at"),
    )


FORMAT = Format(_fits, _read, fits_header=_fits)
