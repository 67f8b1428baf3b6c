"""Spans, verdicts and what is derived as rows of their tables, and back."""

import logging
from dataclasses import asdict, fields
from typing import Any

import pyarrow as pa

from lusser_collector import quick_json
from lusser_collector.derive import Derived
from lusser_collector.derive.tree import duration_known, explicit_run_id, start_known
from lusser_collector.encodings.span_table import JSON_COLUMNS
from lusser_collector.records import Json, Span, Verdict

DERIVED = ("steps", "model_calls", "runs")
SPAN_FIELDS = [field.name for field in fields(Span)]
SPAN_COLUMNS = ", ".join(SPAN_FIELDS)

Schemas = dict[str, pa.Schema]  # of each table, without `batch`

log = logging.getLogger("lusser.collector")


def span_row(span: Span) -> Json:
    return {
        "trace_id": span.trace_id,
        "span_id": span.span_id,
        "parent_span_id": span.parent_span_id,
        "name": span.name,
        "kind": span.kind,
        "start_ns": span.start_ns,
        "end_ns": span.end_ns,
        "status_code": span.status_code,
        "status_message": span.status_message,
        "attributes": _encode(span.attributes),
        "events": span.events and _encode(span.events),
        "links": span.links and _encode(span.links),
        "resource": _encode(span.resource),
        "scope": _encode(span.scope),
        "extras": span.extras and _encode(span.extras),
        "call_fingerprint": span.call_fingerprint,
        "result_fingerprint": span.result_fingerprint,
        "run_id": explicit_run_id(span),
        "start_known": start_known(span),
        "duration_known": duration_known(span),
    }


def _encode(value: Any) -> str:
    return quick_json.dumps(value).decode()


def spans_from(table: pa.Table) -> list[Span]:
    """From the SPAN_COLUMNS of `store.spans`."""
    columns = {name: table[name].to_pylist() for name in table.column_names}
    for name in JSON_COLUMNS:
        columns[name] = [value and quick_json.loads(value) for value in columns[name]]
    return [Span(*values) for values in zip(*columns.values(), strict=True)]


def verdict_row(verdict: Verdict) -> Json:
    return asdict(verdict) | {"subject": verdict.run_id}


def to_table(rows: list[Json], schema: pa.Schema) -> pa.Table:
    return pa.Table.from_batches(
        [pa.RecordBatch.from_struct_array(pa.array(rows, pa.struct(schema)))]
    )


def derived_tables(derived: Derived, schemas: Schemas) -> dict[str, pa.Table]:
    return {name: _fitting(getattr(derived, name), schemas[name], name) for name in DERIVED}


def _fitting(rows: list[Json], schema: pa.Schema, name: str) -> pa.Table:
    """Leaves out a row that does not fit, since failing on it would hold up all later ones."""
    try:
        return to_table(rows, schema)
    except (pa.ArrowException, OverflowError, UnicodeError):
        if len(rows) == 1:
            log.exception("Left a row out of %s. Its spans are stored.", name)
            return to_table([], schema)
    halves = (rows[: len(rows) // 2], rows[len(rows) // 2 :])
    return pa.concat_tables([_fitting(half, schema, name) for half in halves])
