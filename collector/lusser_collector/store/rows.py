"""Spans and verdicts as rows of their tables, and back."""

from dataclasses import asdict, fields
from typing import Any

import orjson
import pyarrow as pa

from lusser_collector.derive.tree import duration_known, explicit_run_id, start_known
from lusser_collector.records import Json, Span, Verdict

SPAN_COLUMNS = ", ".join(field.name for field in fields(Span))

_JSON_COLUMNS = ("attributes", "events", "links", "resource", "scope", "extras")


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
    return orjson.dumps(value).decode()


def spans_from(table: pa.Table) -> list[Span]:
    """From the SPAN_COLUMNS of `store.spans`."""
    columns = {name: table[name].to_pylist() for name in table.column_names}
    for name in _JSON_COLUMNS:
        columns[name] = [value and orjson.loads(value) for value in columns[name]]
    return [Span(*values) for values in zip(*columns.values(), strict=True)]


def verdict_row(verdict: Verdict) -> Json:
    return asdict(verdict) | {"subject": verdict.run_id}
