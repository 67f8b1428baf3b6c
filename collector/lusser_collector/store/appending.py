"""Adding to the record: each span and verdict once, in one commit."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from lusser_collector.decode import Batch
from lusser_collector.records import Receipt, Span, Verdict
from lusser_collector.store.ahead import Ahead, Request
from lusser_collector.store.backlog import SpanKey, key_of, keys_in, run_key
from lusser_collector.store.rows import span_row, to_table, verdict_row
from lusser_collector.store.tables import JUDGED, Tables

MAX_SPANS_A_RUN = 200_000
TOO_MANY = f"the run has reached the limit of {MAX_SPANS_A_RUN:,} spans; start a run for each task"


def append(tables: Tables, requests: Sequence[Request]) -> list[Receipt]:
    requests = _confirmed(tables, requests)
    batches = [batch for batch, _ in requests]
    commit = _Commit(tables, [span for batch in batches for span in batch.spans])
    receipts = [commit.admit(*request) for request in requests]
    commit.write(_unseen(tables, [verdict for batch in batches for verdict in batch.verdicts]))
    tables.backlog.bytes += sum(batch.bytes for batch in batches)
    return receipts


def _confirmed(tables: Tables, requests: Sequence[Request]) -> Sequence[Request]:
    """What was derived ahead stands only for traces and runs that nothing else has mentioned."""
    if not (mentions := Counter([key for _, it in requests if it for key in it.trace_of])):
        return requests
    known = tables.directory.find([*mentions, *(JUDGED + key for key in mentions)])
    mentions.update([key for key in mentions if key in known or JUDGED + key in known])
    for batch, _ in requests:
        mentions.update(keys_in(batch.spans) | {verdict.run_id for verdict in batch.verdicts})

    def confirm(batch: Batch, ahead: Ahead) -> Request:
        rest, spans = ahead.take_back([key for key in ahead.trace_of if mentions[key] > 1])
        return replace(batch, spans=batch.spans + spans), rest

    return [confirm(batch, ahead) if ahead else (batch, None) for batch, ahead in requests]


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
        self._ahead: list[Ahead] = []
        old = self._backlog.older(self._first_batch)
        self._sizes: Counter[str] = tables.sizes(old, until=self._backlog.after)
        ids = {span.span_id for span in arriving if span.trace_id in old}
        self._stored = {key_of(span): span for span in tables.spans(old, ids)} if ids else {}

    def admit(self, batch: Batch, ahead: Ahead | None) -> Receipt:
        stored, repeated, rejected = 0, 0, batch.rejected.copy()
        if ahead and ahead.spans:
            self._ahead.append(ahead)
            stored += len(ahead.spans)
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
        if not (spans or verdicts or self._ahead):
            return
        rows = [to_table([*map(span_row, spans)], tables.schemas["spans"])] if spans else []
        rows += [ahead.spans for ahead in self._ahead]
        with tables.transaction():
            if self._replaced:
                since = min(self._first_batch.values())
                ids = ["".join(key_of(span)) for span in self._replaced]
                tables.delete("spans", "trace_id || span_id", ids, since)
            if rows:
                tables.append("spans", pa.concat_tables(rows))
            if verdicts:
                judgements = [*map(verdict_row, verdicts)]
                tables.append("verdicts", to_table(judgements, tables.schemas["verdicts"]))
        judged = {verdict.run_id for verdict in verdicts}
        tables.backlog.add(spans, judged | keys_in(self._replaced))
        seen = (keys_in(spans) - self._first_batch.keys()) | {JUDGED + key for key in judged}
        for ahead in self._ahead:
            tables.backlog.ready.append(ahead.rows_since(tables.batch))
            tables.backlog.ready_keys.update(ahead.trace_of)
            tables.backlog.sizes.update(ahead.sizes)
            seen.update(ahead.trace_of)
        tables.directory.add((key, tables.batch) for key in seen)
