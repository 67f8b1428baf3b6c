"""What is stored but not yet derived.

A statement costs DuckDB milliseconds however few rows it has, so runs are derived for many
requests at once, and always before a query is answered. Only the batch that they are derived
through is stored; after a crash, the backlog is read again from there.
"""

from collections import Counter
from collections.abc import Iterable

import pyarrow as pa

from lusser_collector.derive.tree import explicit_run_id
from lusser_collector.records import Span

MAX_SPANS = 12_000
MAX_BYTES = 32 * 1024 * 1024

SpanKey = tuple[str, str]


def key_of(span: Span) -> SpanKey:
    return span.trace_id, span.span_id


def run_key(span: Span) -> str:
    return explicit_run_id(span) or span.trace_id


def keys_in(spans: Iterable[Span]) -> set[str]:
    """Their traces, and the runs that they name."""
    return {key for span in spans for key in (span.trace_id, run_key(span))}


class Backlog:
    def __init__(self, after: int) -> None:
        self.after = after  # the last batch whose runs are derived
        self.spans: dict[SpanKey, Span] = {}
        self.sizes: Counter[str] = Counter()  # spans by `run_key`
        self.keys: set[str] = set()  # the traces and runs to derive, judged ones included
        self.ready: list[dict[str, pa.Table]] = []  # rows that were derived ahead
        self.ready_keys: set[str] = set()  # their traces and runs, whose spans are not held here
        self.bytes = 0

    def add(self, spans: list[Span], also: Iterable[str]) -> None:
        self.spans.update({key_of(span): span for span in spans})
        self.sizes.update(map(run_key, spans))
        self.keys.update(keys_in(spans), also)

    def older(self, first_batches: dict[str, int]) -> dict[str, int]:
        """Of these traces and runs, those with spans that only the database has."""
        return {
            key: at
            for key, at in first_batches.items()
            if at <= self.after or key in self.ready_keys
        }

    @property
    def is_empty(self) -> bool:
        return not (self.keys or self.ready)

    @property
    def is_full(self) -> bool:
        return max(len(self.spans), len(self.keys)) >= MAX_SPANS or self.bytes >= MAX_BYTES
