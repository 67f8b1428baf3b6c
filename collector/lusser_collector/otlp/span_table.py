"""Spans as the rows of a Parquet or CSV file, and back."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from lusser_collector.common import quick_json
from lusser_collector.common.records import JSON_COLUMNS, Json, Span
from lusser_collector.derive.tree import duration_ms, started_at
from lusser_collector.dialects.values import text
from lusser_collector.otlp.decode import EPOCH

KINDS = ("unspecified", "internal", "server", "client", "producer", "consumer")
STATUSES = ("unset", "ok", "error")
COLUMNS = (
    *("run_id", "agent", "started_at", "duration_ms"),  # for people; an import ignores them
    *("trace_id", "span_id", "parent_span_id", "name", "kind", "status", "status_message"),
    *("start_ns", "end_ns", *JSON_COLUMNS),
)

_TEXTS = ("name", "status_message")


def to_row(span: Span, run_id: str | None, agent: str | None) -> Json:
    start = started_at(span)
    # CSV export escapes formulas and import strips spaces, so such text is also kept in JSON.
    fragile = {name: value for name in _TEXTS if _is_fragile(value := getattr(span, name))}
    nested = {name: getattr(span, name) for name in JSON_COLUMNS}
    nested["extras"] = (span.extras or {}) | fragile or None
    return {
        "run_id": run_id,
        "agent": agent,
        "started_at": None if start is None else EPOCH + timedelta(microseconds=start),
        "duration_ms": duration_ms(span),
        "trace_id": span.trace_id,
        "span_id": span.span_id,
        "parent_span_id": span.parent_span_id,
        "name": span.name,
        "kind": KINDS[span.kind],
        "status": STATUSES[span.status_code],
        "status_message": span.status_message,
        "start_ns": span.start_ns,
        "end_ns": span.end_ns,
    } | {name: text(value) for name, value in nested.items()}


def from_row(row: Mapping[str, Any]) -> Span:
    """Raises ValueError, TypeError or the like for a row that `to_row` cannot have written."""
    nested = {name: quick_json.loads(row.get(name) or "null") for name in JSON_COLUMNS}
    extras = nested["extras"] or {}
    name, message = (extras.pop(column, row.get(column)) for column in _TEXTS)
    return Span(
        trace_id=row["trace_id"],
        span_id=row["span_id"],
        parent_span_id=row.get("parent_span_id") or None,
        name=name or "",
        kind=KINDS.index(row.get("kind") or KINDS[0]),
        start_ns=int(row["start_ns"]),
        end_ns=int(row["end_ns"]),
        status_code=STATUSES.index(row.get("status") or STATUSES[0]),
        status_message=message or None,
        attributes=nested["attributes"] or {},
        events=nested["events"],
        links=nested["links"],
        resource=nested["resource"] or {},
        scope=nested["scope"] or {},
        extras=extras or None,
    )


def _is_fragile(value: str | None) -> bool:
    return bool(value and not (value[0].isalnum() and value.isprintable() and value[-1] != " "))
