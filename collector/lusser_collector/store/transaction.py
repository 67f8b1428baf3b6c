"""One commit: the new spans and verdicts, and every run that they touch, derived afresh."""

from collections import Counter
from collections.abc import Iterable, Sequence

from lusser_collector.decode import Batch
from lusser_collector.derive import Derived, derive
from lusser_collector.derive.tree import explicit_run_id
from lusser_collector.records import Receipt, Span, Verdict
from lusser_collector.store.rows import span_row, verdict_row
from lusser_collector.store.tables import DERIVED, JUDGED, Tables

MAX_SPANS_A_RUN = 200_000
TOO_MANY = f"the run has reached the limit of {MAX_SPANS_A_RUN:,} spans; start a run for each task"

Key = tuple[str, str]


def commit(tables: Tables, batches: Sequence[Batch], touch: Iterable[str] = ()) -> list[Receipt]:
    """`touch` names further traces and runs to derive again."""
    work = _Commit(tables)
    work.load({*touch}.union(*(_keys(batch.spans, batch.verdicts) for batch in batches)))
    receipts = [work.admit(batch) for batch in batches]
    if work.new_spans or work.new_verdicts or touch:
        work.write(work.derive())
    return receipts


def _keys(spans: list[Span], verdicts: Iterable[Verdict] = ()) -> set[str]:
    named = {run_id for span in spans if (run_id := explicit_run_id(span))}
    return named | {span.trace_id for span in spans} | {verdict.run_id for verdict in verdicts}


def _rank(span: Span) -> tuple[int, int, str]:
    """Of two different spans with one id, the later and fuller is kept, whichever came first."""
    whole = str(list(span_row(span).values()))
    return span.end_ns, len(whole), whole


class _Commit:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._asked: set[str] = set()
        self._first_batch: dict[str, int] = {}  # of the traces and runs that were stored before
        self._spans: dict[Key, Span] = {}
        self._sizes: Counter[str] = Counter()
        self._verdicts: dict[Verdict, str] = {}
        self._replaced: set[Key] = set()
        self.new_spans: dict[Key, Span] = {}
        self.new_verdicts: list[Verdict] = []

    def load(self, keys: set[str]) -> None:
        """A run may span traces, and a trace may hold runs: follow both until nothing is new."""
        directory = self._tables.directory
        while keys := keys - self._asked:
            self._asked |= keys
            if judged := directory.find([JUDGED + key for key in keys]):
                subjects = [key.removeprefix(JUDGED) for key in judged]
                self._verdicts |= self._tables.verdicts(subjects, min(judged.values()))
            known = directory.find(list(keys))
            self._first_batch |= known
            spans = self._tables.spans(known, min(known.values())) if known else []
            for span in spans:
                if (span.trace_id, span.span_id) not in self._spans:
                    self._add(span)
            keys = _keys(spans)

    def admit(self, batch: Batch) -> Receipt:
        stored, repeated, rejected = 0, 0, batch.rejected.copy()
        for span in batch.spans:
            key = (span.trace_id, span.span_id)
            if (old := self._spans.get(key)) is None:
                if self._sizes[explicit_run_id(span) or span.trace_id] >= MAX_SPANS_A_RUN:
                    rejected[TOO_MANY] += 1
                    continue
                self.new_spans[key] = self._add(span)
                stored += 1
                continue
            repeated += 1
            if old != span and _rank(span) > _rank(old):
                if key not in self.new_spans:
                    self._replaced.add(key)
                self._spans[key] = self.new_spans[key] = span
        for verdict in batch.verdicts:
            if verdict not in self._verdicts:
                self._verdicts[verdict] = ""
                self.new_verdicts.append(verdict)
        return Receipt(stored, repeated, rejected.total(), (*rejected, *batch.warnings))

    def _add(self, span: Span) -> Span:
        self._spans[span.trace_id, span.span_id] = span
        self._sizes[explicit_run_id(span) or span.trace_id] += 1
        return span

    def derive(self) -> Derived:
        derived = derive(self._spans.values(), self._verdicts)
        if others := self._tables.possible_echoes(derived.model_calls) - self._asked:
            self.load(others)
            derived = derive(self._spans.values(), self._verdicts)
        return derived

    def write(self, derived: Derived) -> None:
        tables, first_batch = self._tables, self._first_batch
        tables.batch += 1
        since = min(first_batch.values(), default=0)
        for run in derived.runs:
            run["first_batch"] = min([first_batch.get(id, tables.batch) for id in run["trace_ids"]])
        filed = {v: derived.run_of.get(v.run_id, v.run_id) for v in self._verdicts}
        moved = {
            v.run_id: filed[v] for v, was in self._verdicts.items() if was not in ("", filed[v])
        }

        tables.cursor.begin()
        tables.delete("spans", "trace_id || span_id", [*map("".join, self._replaced)], since)
        tables.append("spans", [span_row(span) for span in self.new_spans.values()])
        tables.append("verdicts", [verdict_row(v, filed[v]) for v in self.new_verdicts])
        for subject, run_id in moved.items():
            tables.refile(subject, run_id)
        for table in DERIVED:
            tables.delete(table, "run_id", first_batch, since)
            tables.append(table, getattr(derived, table))
        tables.cursor.commit()

        seen = _keys([*self.new_spans.values()]) - first_batch.keys()
        judged = {JUDGED + verdict.run_id for verdict in self.new_verdicts}
        tables.directory.add((key, tables.batch) for key in seen | judged)
