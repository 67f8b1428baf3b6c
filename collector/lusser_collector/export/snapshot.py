"""The tables as a DuckDB file of their own, from one moment, while ingest goes on.

No reader can hold a transaction open in the collector. But a row never changes under its batch
number: a run that is derived again is deleted and written anew. So the copy is made in pages until
little is left, and one last query brings that remainder and says which runs still stand.
"""

import tempfile
from contextlib import closing, suppress
from pathlib import Path

import duckdb
import pyarrow as pa

from lusser_collector.errors import BadInput, Unavailable
from lusser_collector.export.paging import (
    Query,
    in_parts,
    in_traces_of,
    newest_batch,
    next_stop,
    selecting,
)
from lusser_collector.store.database import Cursor, Database
from lusser_collector.store.rows import DERIVED

_VIEWS = ("spans", "verdicts", *DERIVED)
_PAGE_SPANS = 50_000
_ROUNDS = 20
_OLDEST_READER = "v1.0.0"
_THROUGH = "(select derived_through from store.progress)"
# The collector computes it for both sides of the comparison: a hash may differ between versions.
_EDITION = "hash(run_id, batch)"
_NOT_YET = {  # runs may share a trace, and a verdict may be stored before its run is brought back
    "spans": "anti join store.spans using (trace_id, span_id)",
    "verdicts": "anti join store.verdicts using (subject, source, judged_at)",
}


def write_snapshot(query: Query, path: Path, run_ids: pa.ChunkedArray | None) -> list[int]:
    """Returns how many runs, spans and verdicts it holds."""
    with (
        tempfile.TemporaryDirectory(dir=path.parent, prefix=".lusser-") as folder,
        closing(Database(Path(folder), archive=Path(folder))) as database,
        database.cursor() as copy,
    ):
        try:
            _copy(query, copy)
            _add_archived(query, copy, run_ids)
            if run_ids is not None:
                _narrow(copy, run_ids)
            _publish(copy, path)
        except duckdb.Error as error:
            said = str(error).partition("\n")[0]
            raise Unavailable(f"Cannot write the snapshot: {said}. Check free space.") from None
        counts = (f"(select count(*) from store.{name})" for name in ("runs", "spans", "verdicts"))
        return [*copy.execute(f"select {', '.join(counts)}").fetchall()[0]]


def _copy(query: Query, copy: Cursor) -> None:
    copy.execute("create temp table editions (run_id varchar, batch bigint, edition ubigint)")
    copied, began = 0, newest_batch(query)
    for _ in range(_ROUNDS):
        newest = newest_batch(query)
        while copied < newest:
            stop = next_stop(query, copied, newest, _PAGE_SPANS)
            for table, sql in _selects(f"batch > {copied} and batch <= {stop}").items():
                for part in in_parts(query, sql, "span_id" if table == "store.spans" else "run_id"):
                    _insert(copy, table, part)
            copied = stop
        with suppress(BadInput):  # too much has arrived meanwhile for one answer
            _finish(copy, query(_remainder(copied), None), began)
            return
    raise Unavailable("Spans arrive faster than they can be copied. Try again at a quieter time.")


def _selects(batches: str) -> dict[str, str]:
    selects = {f"store.{name}": f"select * from store.{name} where {batches}" for name in _VIEWS}
    editions = f"select run_id, batch, {_EDITION} as edition from store.runs where {batches}"
    return selects | {"editions": editions}


def _remainder(copied: int) -> str:
    selects = _selects(f"batch > {copied} and batch <= {_THROUGH}")
    # The one thing that changes in place is the run that a verdict is filed under.
    selects["filed"] = """
        select distinct subject, run_id from store.verdicts where subject <> run_id"""
    selects["standing"] = f"select {_EDITION} as edition from store.runs"
    lists = (f'(select list(it) from ({sql}) it) as "{name}"' for name, sql in selects.items())
    return f"select {', '.join(lists)}"


def _finish(copy: Cursor, remainder: pa.Table, began: int) -> None:
    for name in remainder.column_names:
        rows = pa.Table.from_struct_array(remainder[name].combine_chunks().flatten())
        if name in ("filed", "standing"):
            copy.register(name, rows)
        else:
            _insert(copy, name, rows)
    for table in DERIVED:
        copy.execute(f"""
            delete from store.{table} where (run_id, batch) not in (
                select (run_id, batch) from editions semi join standing using (edition))""")
    copy.execute(f"""
        update store.verdicts set run_id = coalesce(
            (select run_id from filed where filed.subject = verdicts.subject), subject);
        delete from store.spans old using store.spans new
        where new.batch > {began} and old.batch < new.batch
            and old.trace_id = new.trace_id and old.span_id = new.span_id""")


def _add_archived(query: Query, copy: Cursor, run_ids: pa.ChunkedArray | None) -> None:
    """After the stored runs, so that one that is archived meanwhile is not missed."""
    sql = "select run_id from whole.runs anti join store.runs using (run_id)"
    copy.register("archived", pa.concat_tables(in_parts(query, sql, "run_id")))
    missing = copy.sql("from archived anti join store.runs using (run_id)").to_arrow_table()
    if run_ids is not None:
        missing = missing.join(pa.table([run_ids], missing.schema), "run_id", join_type="left semi")
    for runs, params in selecting(missing["run_id"]):
        for table in _VIEWS:
            columns = ", ".join(f'"{name}"' for name in copy.sql(f"from store.{table}").columns)
            rows, key = (in_traces_of(runs), "span_id") if table == "spans" else (runs, "run_id")
            for part in in_parts(
                query, f"select {columns} from whole.{table} where {rows}", key, params
            ):
                copy.register("incoming", part)
                copy.execute(f"insert into store.{table} from incoming {_NOT_YET.get(table, '')}")


def _narrow(copy: Cursor, run_ids: pa.ChunkedArray) -> None:
    copy.register("chosen", pa.table({"run_id": run_ids}))
    for table in ("verdicts", *DERIVED):
        copy.execute(f"delete from store.{table} where run_id not in (from chosen)")
    copy.execute("""
        delete from store.spans where run_id not in (from chosen)
            or trace_id not in (select unnest(trace_ids) from store.runs)""")


def _insert(cursor: Cursor, table: str, rows: pa.Table | pa.RecordBatch) -> None:
    if len(rows):
        cursor.register("incoming", rows)
        cursor.execute(f"insert into {table} from incoming")


def _publish(copy: Cursor, path: Path) -> None:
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
            for rows in copy.sql(f"from {view}").to_arrow_reader(_PAGE_SPANS):
                _insert(out, view, rows)
