"""The views as a DuckDB file of their own, from one moment, while ingest goes on.

No reader can hold a transaction open in the collector. But a row never changes under its batch
number: a run that is derived again is deleted and written anew. So the copy is made in pages until
little is left, and one last query brings that remainder and says which runs are current. Only risk
changes in place, so a run has the risk that it had when its page was read.
"""

import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import duckdb
import pyarrow as pa

from lusser_collector.errors import BadInput, Unavailable
from lusser_collector.store import contents
from lusser_collector.store.archive.parts import FOLDER_NAME
from lusser_collector.store.contents import Query
from lusser_collector.store.reading.pages import (
    in_parts,
    in_traces_of,
    newest_batch,
    next_stop,
    selecting,
)
from lusser_collector.store.reading.spans import PAGE_BYTES
from lusser_collector.store.rows import content_rows
from lusser_collector.store.schema import files
from lusser_collector.store.schema.views import view_select, whole
from lusser_collector.store.sql import ASSESSMENTS, RECORD, Cursor, first_line, number
from lusser_collector.store.store import Store

_OF_RUNS = ("steps", "model_calls", "messages", "runs")
_VIEWS = (*RECORD, *_OF_RUNS)
_KEYS = {"store.spans": "span_id", "store.contents": "id"}  # by which a large answer is split
_PAGES_A_QUERY = 4
_ARCHIVED_RUNS = 500  # copied at a time, so that their contents are close together
_ROUNDS = 20
_OLDEST_READER = "v1.0.0"
# Only the source computes this hash, because it may differ between DuckDB versions.
_RUN_VERSION = "hash(run_id, batch)"
_NOT_YET = {  # runs may share a trace, and a verdict may be stored before its run is brought back
    "spans": "anti join store.spans using (trace_id, span_id)",
    "verdicts": """anti join store.verdicts as stored
        on (incoming.subject, incoming.source, incoming.judged_at, incoming.success is null)
            = (stored.subject, stored.source, stored.judged_at, stored.success is null)""",
    "scores": """anti join store.scores as stored
        on (incoming.subject, incoming.name, incoming.source, incoming.scored_at)
            = (stored.subject, stored.name, stored.source, stored.scored_at)""",
}


def write_snapshot(query: Query, path: Path, run_ids: pa.ChunkedArray | None) -> list[int]:
    """Returns how many runs, spans, verdicts and scores it holds."""
    with (
        tempfile.TemporaryDirectory(dir=path.parent, prefix=".lusser-") as folder,
        Store(Path(folder), "lusser export", Path(folder, FOLDER_NAME)) as own,
        own.maintenance.database.cursor() as copy,
    ):
        try:
            _copy(query, copy)
            own.deriver.catch_up()  # derives the spans that the collector had not yet derived
            _add_archived(query, copy, run_ids)
            own.learner.score_new_runs()
            if run_ids is not None:
                _narrow(copy, run_ids)
            _publish(own, copy, path)
        except duckdb.Error as error:
            said = first_line(error)
            raise Unavailable(f"Cannot write the snapshot: {said}. Check free space.") from None
        return [number(copy, f"select count(*) from store.{it}") for it in ("runs", *RECORD)]


def _copy(query: Query, copy: Cursor) -> None:
    copy.execute(
        "create temp table run_versions (run_id varchar, batch bigint, run_version ubigint)"
    )
    copied, began = 0, newest_batch(query)
    for _ in range(_ROUNDS):
        newest = newest_batch(query)
        while copied < newest:
            stop = next_stop(query, copied, newest, _PAGES_A_QUERY)
            for table, sql in _selects(f"batch > {copied} and batch <= {stop}").items():
                for part in in_parts(query, sql, _KEYS.get(table, "run_id")):
                    files.fill(copy, table, part.to_batches())
            copied = stop
        with suppress(BadInput):  # too much has arrived meanwhile for one answer
            _finish(copy, query(_remainder(copied), None), began)
            return
    raise Unavailable("Spans arrive faster than they can be copied. Try again at a quieter time.")


def _selects(batches: str) -> dict[str, str]:
    tables = (f"store.{name}" for name in (*_VIEWS, "contents"))
    run_versions = (
        f"select run_id, batch, {_RUN_VERSION} as run_version from store.runs where {batches}"
    )
    # Without `select *`, by which querying/old_clients.py knows a client of release 0.1.
    return {it: f"from {it} where {batches}" for it in tables} | {"run_versions": run_versions}


def _remainder(copied: int) -> str:
    selects = _selects(f"batch > {copied}") | {
        "store.progress": "select * replace (0 as outdated_through) from store.progress",
        # Where a verdict or a score is filed changes in place.
        "filed": "select distinct subject, run_id from store.verdicts where subject <> run_id",
        "placed": """
            select distinct subject, span_id, run_id, if(span_id is null, null, step) as step
            from store.scores where subject <> run_id or span_id is not null""",
        "standing": f"select {_RUN_VERSION} as run_version from store.runs",
    }
    lists = (f'(select list(it) from ({sql}) it) as "{name}"' for name, sql in selects.items())
    return f"select {', '.join(lists)}"


def _finish(copy: Cursor, remainder: pa.Table, began: int) -> None:
    copy.execute("delete from store.progress")
    for name in remainder.column_names:
        rows = pa.Table.from_struct_array(remainder[name].combine_chunks().flatten())
        if name in ("filed", "placed", "standing"):
            copy.register(name, rows)
        else:
            files.fill(copy, name, rows.to_batches())
    for table in _OF_RUNS:
        copy.execute(f"""
            delete from store.{table} where (run_id, batch) not in (
                select (run_id, batch) from run_versions semi join standing using (run_version))""")
    copy.execute(f"""
        update store.verdicts set run_id = coalesce(
            (select run_id from filed where filed.subject = verdicts.subject), subject);
        update store.scores set run_id = subject;
        update store.scores
        set run_id = placed.run_id, step = if(scores.span_id is null, scores.step, placed.step)
        from placed where placed.subject = scores.subject
            and placed.span_id is not distinct from scores.span_id;
        delete from store.spans old using store.spans new
        where new.batch > {began} and old.batch < new.batch
            and old.trace_id = new.trace_id and old.span_id = new.span_id""")


def _add_archived(query: Query, copy: Cursor, run_ids: pa.ChunkedArray | None) -> None:
    """Runs after the stored runs are copied, so that a run archived meanwhile is not missed."""
    sql = "select run_id, batch from whole.runs anti join store.runs using (run_id)"
    copy.register("archived", pa.concat_tables(in_parts(query, sql, "run_id")))
    missing = copy.sql("from archived anti join store.runs using (run_id)").to_arrow_table()
    if run_ids is not None:
        missing = missing.join(pa.table({"run_id": run_ids}), "run_id", join_type="left semi")
    for runs, params in selecting(missing.sort_by("batch")["run_id"], _ARCHIVED_RUNS):
        added = {}
        for table in _VIEWS:
            last = number(copy, f"select max(rowid) + 1 from store.{table}")
            added[table] = f"(from store.{table} where rowid >= {last})"
            columns = ", ".join(f'"{name}"' for name in copy.sql(f"from store.{table}").columns)
            rows, key = (in_traces_of(runs), "span_id") if table == "spans" else (runs, "run_id")
            sql = f"select {columns} from {whole(table)} where {rows}"
            for part in in_parts(query, sql, key, params):
                copy.register("incoming", part)
                copy.execute(f"insert into store.{table} from incoming {_NOT_YET.get(table, '')}")
        while _add_contents(query, copy, added):
            pass


def _add_contents(query: Query, copy: Cursor, rows: dict[str, str]) -> int:
    """Copy the missing contents that these rows refer to. Those may refer to further contents."""
    contents.mark_needed(copy, rows, "store.contents")
    sql = "select format('{:016x}', id) from needed anti join store.contents using (id)"
    found = contents.fetch(query, [name for (name,) in copy.execute(sql).fetchall()])
    return sum(files.fill(copy, "store.contents", content_rows(it).to_batches()) for it in found)


def _narrow(copy: Cursor, run_ids: pa.ChunkedArray) -> None:
    copy.register("chosen", pa.table({"run_id": run_ids}))
    for table in (*ASSESSMENTS, *_OF_RUNS):
        copy.execute(f"delete from store.{table} where run_id not in (from chosen)")
    copy.execute("""
        delete from store.spans where run_id not in (from chosen)
            or trace_id not in (select unnest(trace_ids) from store.runs)""")


def _publish(own: Store, copy: Cursor, path: Path) -> None:
    """Plain tables, in a storage format that every DuckDB since 1.0 reads."""
    config = {"storage_compatibility_version": _OLDEST_READER, "memory_limit": "512MB"}
    with duckdb.connect(path, config=dict(config)) as out:
        for view in _VIEWS:
            of_view = f"where schema_name = 'main' and {{}}_name = '{view}'"
            [(about,)] = copy.sql(
                f"select comment from duckdb_views() {of_view.format('view')}"
            ).fetchall()
            columns = copy.sql(f"""
                select column_name, data_type, comment from duckdb_columns()
                {of_view.format("table")} order by column_index""").fetchall()
            declared = ", ".join(f'"{name}" {kind}' for name, kind, _ in columns)
            out.execute(f"create table {view} ({declared})")
            out.execute(f"comment on table {view} is $${about}$$")
            for name, _, comment in columns:
                out.execute(f'comment on column {view}."{name}" is $${comment}$$')
            files.fill(out, view, _rows_of(view, own, copy))


def _rows_of(view: str, own: Store, copy: Cursor) -> Iterator[pa.RecordBatch]:
    """Rows may be of any size, so the page size adapts to the size of the last page."""
    if view in ASSESSMENTS:
        yield from copy.sql(f"from {view}").to_arrow_reader(2048)
        return
    start, count, end = 0, 64, number(copy, f"select max(rowid) + 1 from store.{view}")
    while start < end:
        try:
            rows = own.peek(
                f"{view_select(view)} where rowid >= ? and rowid < ?", [start, start + count]
            )
        except BadInput:
            if count == 1:
                raise
            count //= 2
            continue
        yield from rows.to_batches()
        start += count
        count = count * 2 if rows.nbytes < PAGE_BYTES else max(1, count // 2)
