"""Bringing `steps`, `model_calls` and `runs` up to date with the record."""

from collections.abc import Iterable

import pyarrow as pa

from lusser_collector.derive import derive
from lusser_collector.records import Verdict
from lusser_collector.store.backlog import Backlog, key_of, keys_in
from lusser_collector.store.rows import DERIVED, derived_tables
from lusser_collector.store.tables import JUDGED, Tables


def catch_up(tables: Tables, also: Iterable[str] = ()) -> None:
    """Derive each run that the backlog touches, whole, and those of these traces and runs."""
    keys = tables.backlog.keys.union(also)
    if not keys and tables.backlog.is_empty:
        return
    with tables.transaction():
        if keys := keys | _write_ready(tables):
            work = _Work(tables)
            work.load(keys)
            work.write(*work.derive())
        tables.cursor.execute(f"update store.progress set derived_through = {tables.batch}")
    tables.backlog = Backlog(after=tables.batch)


def _write_ready(tables: Tables) -> set[str]:
    """Returns the traces that need a second look. Any that has grown since gets one anyway."""
    if not (parts := tables.backlog.ready):
        return set()
    ready = {name: pa.concat_tables([part[name] for part in parts]) for name in DERIVED}
    for name, rows in ready.items():
        tables.append(name, rows.combine_chunks())
    return tables.possible_echoes(ready["model_calls"])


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
            old = tables.backlog.older(known)
            self._first_batch |= known
            self._old |= old
            spans = tables.spans(old)
            self._spans.update({key_of(span): span for span in spans})
            keys = keys_in(spans)

    def derive(self) -> tuple[dict[str, pa.Table], dict[str, str]]:
        """The rows, and the run of each trace that has only one."""
        rows, run_of = self._derive()
        if others := self._tables.possible_echoes(rows["model_calls"]) - self._asked:
            self.load(others)
            return self._derive()
        return rows, run_of

    def _derive(self) -> tuple[dict[str, pa.Table], dict[str, str]]:
        derived = derive(self._spans.values(), self._verdicts)
        for run in derived.runs:
            run["first_batch"] = min([self._first_batch[trace] for trace in run["trace_ids"]])
        return derived_tables(derived, self._tables.schemas), derived.run_of

    def write(self, rows: dict[str, pa.Table], run_of: dict[str, str]) -> None:
        tables = self._tables
        filed = {v.run_id: run_of.get(v.run_id, v.run_id) for v in self._verdicts}
        moved = {
            v.run_id: filed[v.run_id] for v, was in self._verdicts.items() if was != filed[v.run_id]
        }
        tables.refile(moved)
        for table in DERIVED:
            tables.delete(table, "run_id", self._old, min(self._old.values(), default=0))
            tables.append(table, rows[table])
