"""Finding the contents that packed texts refer to."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

import duckdb
import pyarrow as pa

from lusser_collector.content.references import MARK, Bodies, ids_in, ids_without_rests
from lusser_collector.errors import BadInput

Query = Callable[[str, Any], pa.Table]

MAX_BYTES = 128 * 2**20

_IDS_A_QUERY = 4000
_IDS = "(select ('0x' || unnest(string_split($ids, ',')))::ubigint)"
_NAMED = "select format('{:016x}', id) as id, body"
# Finding the rows first spares DuckDB from decompressing every body that it passes.
_STORED = f"""
    {_NAMED} from store.contents
    where rowid in (select rowid from store.contents where id in {_IDS})"""
_ARCHIVED = f"""
    {_NAMED} from archive.archived_contents where id in {_IDS} and file_row_number in (
        select any_value(file_row_number) from archive.archived_contents where id in {_IDS}
        group by id
    )"""
_PACKED = "concat(attributes, events, links, resource, scope)"
# For each table that refers to contents, the ids in the rows of `{}`.
REFERENCES = {
    "spans": f"""
        select try_cast('0x' || piece[2:17] as ubigint) as id
        from (select unnest(string_split({_PACKED}, '{MARK}')[2:]) as piece from {{}})""",
    "steps": "select result_id as id from {}",
    "messages": "select content_id as id from {}",
}


class TooMuchText(BadInput):
    def __init__(self, limit: int) -> None:
        super().__init__(
            f"The rows hold over {limit >> 20} MiB of text. Select fewer, or name single "
            "attributes: attributes->>'gen_ai.request.model'."
        )


def load(
    query: Query, texts: Iterable[str], *, rests: bool = True, limit: int = MAX_BYTES
) -> Bodies:
    """The contents that these texts need. Without `rests`, only the start of each long text."""
    find = ids_in if rests else ids_without_rests
    bodies: Bodies = {}
    size = 0
    while wanted := {name for text in texts if MARK in text for name in find(text)} - bodies.keys():
        texts = []
        for found in fetch(query, wanted):
            if (size := size + sum(map(len, found.values()))) > limit:
                raise TooMuchText(limit)
            bodies |= found
            texts += found.values()
    return bodies


def fetch(query: Query, ids: Collection[str]) -> Iterator[Bodies]:
    """These contents, some at a time, from the database or else from the archive."""
    listed = list(ids)
    for start in range(0, len(listed), _IDS_A_QUERY):
        missing = set(listed[start : start + _IDS_A_QUERY])
        for sql in (_STORED, _ARCHIVED):
            if missing:
                rows = query(sql, {"ids": ",".join(missing)})
                found = dict(zip(rows["id"].to_pylist(), rows["body"].to_pylist(), strict=True))
                missing -= found.keys()
                yield found


def query_on(cursor: duckdb.DuckDBPyConnection) -> Query:
    return lambda sql, params: cursor.sql(sql, params=params).to_arrow_table()


def mark_needed(cursor: duckdb.DuckDBPyConnection, rows: Mapping[str, str], contents: str) -> None:
    """Fills the temporary table `needed` with the id of every content that these rows lead to.

    `rows` has what to select from for each table of `REFERENCES`, and `contents` the same.
    """
    direct = " union all ".join(sql.format(rows[table]) for table, sql in REFERENCES.items())
    cursor.execute(f"""
        create or replace temp table needed as
        select distinct id, 0 as depth from ({direct}) where id is not null""")
    depth = 0
    while cursor.execute(f"""
        insert into needed select distinct id, {depth + 1} from (
            select unnest(parts) as id from {contents}
            where parts is not null and id in (select id from needed where depth = {depth})
        ) anti join needed using (id)
    """).fetchall()[0][0]:
        depth += 1


def needed_rows(contents: str, row: str = "rowid") -> str:
    """The contents that `mark_needed` found, each once."""
    return f"""
        from {contents} where {row} in (
            select min({row}) from {contents} where id in (select id from needed) group by id
        )"""
