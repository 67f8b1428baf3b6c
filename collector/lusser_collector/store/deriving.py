"""Bringing `steps`, `model_calls` and `runs` up to date with the record."""

from collections.abc import Iterable

from lusser_collector.derive import Derived, derive
from lusser_collector.records import Verdict
from lusser_collector.store.backlog import Backlog, key_of, keys_in
from lusser_collector.store.tables import DERIVED, JUDGED, Tables


def catch_up(tables: Tables, also: Iterable[str] = ()) -> None:
    """Derive each run that the backlog touches, whole, and those of these traces and runs."""
    if keys := tables.backlog.keys.union(also):
        work = _Work(tables)
        work.load(keys)
        work.write(work.derive())


def rebuild_parts(tables: Tables) -> list[list[str]]:
    """All traces and runs, in parts that are quick to derive."""
    return [[key.removeprefix(JUDGED) for key in keys] for keys, _ in tables.all_keys()]


class _Work:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._spans = dict(tables.backlog.spans)
        self._verdicts: dict[Verdict, str] = {}  # each with the run that it is filed under
        self._asked: set[str] = set()
        self._first_batch: dict[str, int] = {}
        self._old: dict[str, int] = {}  # those that may have derived rows

    def load(self, keys: set[str]) -> None:
        """A run may span traces, and a trace may hold runs: follow both until nothing is new."""
        tables = self._tables
        while keys := keys - self._asked:
            self._asked |= keys
            self._verdicts |= tables.verdicts(keys)
            known = tables.directory.find(list(keys))
            old = {key: at for key, at in known.items() if at <= tables.backlog.after}
            self._first_batch |= known
            self._old |= old
            spans = tables.spans(old)
            self._spans.update({key_of(span): span for span in spans})
            keys = keys_in(spans)

    def derive(self) -> Derived:
        derived = derive(self._spans.values(), self._verdicts)
        if others := self._tables.possible_echoes(derived.model_calls) - self._asked:
            self.load(others)
            derived = derive(self._spans.values(), self._verdicts)
        return derived

    def write(self, derived: Derived) -> None:
        tables = self._tables
        for run in derived.runs:
            run["first_batch"] = min([self._first_batch[trace] for trace in run["trace_ids"]])
        filed = {
            verdict.run_id: derived.run_of.get(verdict.run_id, verdict.run_id)
            for verdict in self._verdicts
        }
        moved = {
            v.run_id: filed[v.run_id] for v, was in self._verdicts.items() if was != filed[v.run_id]
        }
        with tables.transaction():
            tables.refile(moved)
            for table in DERIVED:
                tables.delete(table, "run_id", self._old, min(self._old.values(), default=0))
                tables.append(table, getattr(derived, table), skip_unfit=True)
            tables.cursor.execute(f"update store.progress set derived_through = {tables.batch}")
        tables.backlog = Backlog(after=tables.batch)
