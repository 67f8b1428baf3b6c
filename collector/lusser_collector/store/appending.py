"""Adding to the record: each span and verdict once, in one commit."""

from collections import Counter
from collections.abc import Sequence

from lusser_collector.decode import Batch
from lusser_collector.records import Receipt, Span, Verdict
from lusser_collector.store.backlog import SpanKey, key_of, keys_in, run_key
from lusser_collector.store.rows import span_row, verdict_row
from lusser_collector.store.tables import JUDGED, Tables

MAX_SPANS_A_RUN = 200_000
TOO_MANY = f"the run has reached the limit of {MAX_SPANS_A_RUN:,} spans; start a run for each task"


def append(tables: Tables, batches: Sequence[Batch]) -> list[Receipt]:
    commit = _Commit(tables, [span for batch in batches for span in batch.spans])
    receipts = [commit.admit(batch) for batch in batches]
    commit.write(_unseen(tables, [verdict for batch in batches for verdict in batch.verdicts]))
    tables.backlog.bytes += sum(batch.bytes for batch in batches)
    return receipts


def _unseen(tables: Tables, verdicts: list[Verdict]) -> list[Verdict]:
    known = tables.verdicts({verdict.run_id for verdict in verdicts})
    return [verdict for verdict in dict.fromkeys(verdicts) if verdict not in known]


def _rank(span: Span) -> tuple[int, int, str]:
    """Of two different spans with one id, the later and fuller is kept, whichever came first."""
    whole = str(list(span_row(span).values()))
    return span.end_ns, len(whole), whole


class _Commit:
    def __init__(self, tables: Tables, arriving: list[Span]) -> None:
        self._tables = tables
        self._backlog = tables.backlog
        self._first_batch = tables.directory.find(list(keys_in(arriving)))
        self._new: dict[SpanKey, Span] = {}
        self._replaced: list[Span] = []
        # The backlog holds all of a trace that began after it did. Only older ones need a query.
        old = {key: at for key, at in self._first_batch.items() if at <= self._backlog.after}
        self._sizes: Counter[str] = tables.sizes(old, until=self._backlog.after)
        ids = {span.span_id for span in arriving if span.trace_id in old}
        self._stored = {key_of(span): span for span in tables.spans(old, ids)} if ids else {}

    def admit(self, batch: Batch) -> Receipt:
        stored, repeated, rejected = 0, 0, batch.rejected.copy()
        for span in batch.spans:
            key, run = key_of(span), run_key(span)
            if known := self._new.get(key) or self._backlog.spans.get(key) or self._stored.get(key):
                repeated += 1
                if known != span and _rank(span) > _rank(known):
                    self._replaced += [] if key in self._new else [known]
                    self._new[key] = span
            elif self._sizes[run] + self._backlog.sizes[run] >= MAX_SPANS_A_RUN:
                rejected[TOO_MANY] += 1
            else:
                stored += 1
                self._sizes[run] += 1
                self._new[key] = span
        return Receipt(stored, repeated, rejected.total(), (*rejected, *batch.warnings))

    def write(self, verdicts: list[Verdict]) -> None:
        tables, spans = self._tables, list(self._new.values())
        if not spans and not verdicts:
            return
        with tables.transaction():
            if self._replaced:
                since = min(self._first_batch.values())
                ids = ["".join(key_of(span)) for span in self._replaced]
                tables.delete("spans", "trace_id || span_id", ids, since)
            tables.append("spans", [span_row(span) for span in spans])
            tables.append("verdicts", [verdict_row(verdict) for verdict in verdicts])
        judged = {verdict.run_id for verdict in verdicts}
        tables.backlog.add(spans, judged | keys_in(self._replaced))
        seen = (keys_in(spans) - self._first_batch.keys()) | {JUDGED + key for key in judged}
        tables.directory.add((key, tables.batch) for key in seen)
