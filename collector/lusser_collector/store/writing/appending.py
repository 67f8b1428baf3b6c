"""Adding to the record: each span, content, verdict and score once, in one commit."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import pyarrow as pa

from lusser_collector.common.records import Json, Receipt, Score, Verdict
from lusser_collector.content.references import MARK, Bodies, ids_in
from lusser_collector.store.rows import Rows, packed_texts, score_rows, verdict_rows
from lusser_collector.store.sql import listed
from lusser_collector.store.writing.tables import HAS_SCORES, JUDGED, Tables

MAX_SPANS_A_RUN = 200_000
TOO_MANY = f"the run has reached the limit of {MAX_SPANS_A_RUN:,} spans; start a run for each task"


def append(tables: Tables, requests: Sequence[Rows]) -> list[Receipt]:
    commit = _Commit(tables, pa.concat_tables([request.spans for request in requests]))
    receipts = [commit.admit(request) for request in requests]
    verdicts = [verdict for request in requests for verdict in request.verdicts]
    known = tables.verdicts({verdict.run_id for verdict in verdicts})
    scores = [score for request in requests for score in request.scores]
    known_scores = tables.scores({score.run_id for score in scores})
    commit.write(
        [verdict for verdict in dict.fromkeys(verdicts) if verdict not in known],
        [score for score in dict.fromkeys(scores) if score not in known_scores],
    )
    changes = iter(commit.changes())
    counts = [Counter(islice(changes, receipt.repeated)) for receipt in receipts]
    return [
        replace(receipt, replaced=count[True], outranked=count[False])
        for receipt, count in zip(receipts, counts, strict=True)
    ]


class _Commit:
    def __init__(self, tables: Tables, spans: pa.Table) -> None:
        self._tables = tables
        self._spans = spans
        traces, ids, runs = (spans[name].to_pylist() for name in ("trace_id", "span_id", "run_id"))
        self._arriving = enumerate(zip(traces, ids, runs, strict=True))
        self._known = tables.known({*traces, *filter(None, runs)})
        self._bodies: Bodies = {}
        self._new: list[int] = []  # rows of `spans`
        self._repeats: list[int] = []
        self._differing: dict[int, bool] = {}  # repeats unlike the stored span: whether each won
        self._touched: Counter[str] = Counter()  # new spans by trace, and the runs that they name

    def admit(self, request: Rows) -> Receipt:
        new, repeats, rejected = len(self._new), len(self._repeats), request.rejected.copy()
        self._bodies |= request.bodies
        for _, (row, (trace_id, span_id, run_id)) in zip(
            range(len(request.spans)), self._arriving, strict=False
        ):
            trace, run = self._known[trace_id], self._known[run_id or trace_id]
            if span_id in trace.span_ids:
                self._repeats.append(row)
            elif run.spans >= MAX_SPANS_A_RUN:
                rejected[TOO_MANY] += 1
            else:
                trace.span_ids.add(span_id)
                run.spans += 1
                self._new.append(row)
                self._touched[trace_id] += 1
                if run_id:
                    self._touched[run_id] += 0
        stored, repeated = len(self._new) - new, len(self._repeats) - repeats
        return Receipt(stored, repeated, rejected.total(), (*rejected,))

    def changes(self) -> list[bool | None]:
        """For each repeated span, whether it replaced the stored one. None if they are equal."""
        return [self._differing.get(row) for row in self._repeats]

    def write(self, verdicts: list[Verdict], scores: list[Score]) -> None:
        tables, spans, bodies = self._tables, self._spans, self._bodies
        tables.note_spans(len(self._new))
        replaced: list[Json] = []
        if len(self._new) < len(spans):
            replaced = self._prefer_fuller() if self._repeats else []
            spans = spans.take(pa.array(self._new, pa.int64()))
            bodies = _needed(packed_texts(spans), bodies)
        if not (spans or verdicts or scores):
            return
        with tables.transaction():
            if replaced:
                ids = [old["trace_id"] + old["span_id"] for old in replaced]
                since = min(old["batch"] for old in replaced)
                tables.delete("spans", "trace_id || span_id", ids, since)
            tables.add_contents(bodies)
            tables.append("spans", spans)
            if verdicts:
                tables.append("verdicts", verdict_rows(verdicts, tables.schemas["verdicts"]))
            if scores:
                tables.append("scores", score_rows(scores, tables.schemas["scores"]))
        judged = {verdict.run_id: 0 for verdict in verdicts}
        scored = {score.run_id: 0 for score in scores}
        tables.index.add((key, tables.batch) for key in self._touched)
        tables.index.add((JUDGED + key, tables.batch) for key in judged)
        tables.index.add((HAS_SCORES + key, tables.batch) for key in scored)
        tables.pending.add(judged | scored | self._touched, tables.batch, tables.batch)
        parents = zip(
            spans["trace_id"].to_pylist(),
            spans["parent_span_id"].is_null().to_pylist(),
            strict=True,
        )
        tables.pending.note_ended(trace_id for trace_id, is_root in parents if is_root)
        tables.changed_at = tables.batch

    def _prefer_fuller(self) -> list[Json]:
        """Of two different spans with one id, the later and fuller is kept, whichever came first.

        Returns the stored spans that give way.
        """
        rows = self._spans.to_pylist()
        kept = {_key(rows[row]): rows[row] | {"row": row} for row in self._new}
        earlier = [rows[row] for row in self._repeats if _key(rows[row]) not in kept]
        stored = {_key(old): old for old in self._stored(earlier)}
        for row in self._repeats:
            new = rows[row]
            old = kept.get(_key(new)) or stored[_key(new)]
            if self._values(new) == self._values(old):
                continue
            wins = self._rank(new) > self._rank(old)
            if _key(new) in stored:  # and not only sent twice in this commit
                self._differing[row] = wins
            if wins:
                kept[_key(new)] = new | {"row": row}
                self._touched.update(filter(None, [new["trace_id"], new["run_id"], old["run_id"]]))
        self._new = sorted(span["row"] for span in kept.values())
        return [stored[key] for key in kept if key in stored]

    def _stored(self, spans: list[Json]) -> list[Json]:
        if not (traces := self._tables.index.find([*{span["trace_id"] for span in spans}])):
            return []
        found: list[Json] = self._tables.table(f"""
            from store.spans where rowid in (
                select rowid from store.spans
                where batch >= {min(traces.values())} and trace_id in {listed(traces)}
                    and trace_id || span_id in {listed(map(_key, spans))}
            )""").to_pylist()
        return found

    def _values(self, span: Json) -> list[Any]:
        return [span[name] for name in self._spans.column_names if name != "size"]

    def _rank(self, span: Json) -> tuple[int, int, int, str]:
        whole = str(self._values(span))
        return span["end_ns"], span["size"], len(whole), whole


def _key(span: Json) -> str:
    return str(span["trace_id"] + span["span_id"])


def _needed(texts: list[str], bodies: Bodies) -> Bodies:
    needed: Bodies = {}
    while texts:
        names = {name for text in texts if MARK in text for name in ids_in(text)}
        found = {name: bodies[name] for name in names - needed.keys() if name in bodies}
        needed |= found
        texts = list(found.values())
    return needed
