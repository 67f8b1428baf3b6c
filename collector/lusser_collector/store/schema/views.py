"""The public views: defining them in a database, and their text for other engines."""

import hashlib
import re

from lusser.rules.flags import flag_names
from lusser_collector.common.records import JSON_COLUMNS
from lusser_collector.store.sql import STORED, Cursor, read_sql

TABLES = (*STORED, "contents")


def whole(table: str) -> str:
    """The view of a table's rows and the archive's together."""
    return "whole.packed_spans" if table == "spans" else f"whole.{table}"


# Clients of release 0.1 read spans here, and know nothing of packing.
_EXPANDED = ", ".join(f"whole_json({name}) as {name}" for name in JSON_COLUMNS)
_FOR_0_1 = (
    f"create or replace view whole.spans as select * replace ({_EXPANDED}) from {whole('spans')};"
)
_SELECT = re.compile(r"^create or replace view (\w+) as (.*?);$", re.M | re.S)
_VIEW = re.compile(r"^-- (.*)\ncreate or replace view (\w+) as select\n((?: .*\n)+)", re.M)
_COLUMN = re.compile(r"(\w+),?  -- (.*)")
# The definitions to use when there is no archive.
_NO_ARCHIVE = """
    create schema archive;
    create view archive.archived_contents as
    select *, 0 as file_row_number from store.contents limit 0;
""" + "".join(f"create or replace view {whole(name)} as from store.{name};" for name in TABLES)


def view_select(name: str, source: str = "store.") -> str:
    """The view's query, over the tables whose names start with `source`."""
    return str(dict(_SELECT.findall(read_sql("views")))[name]).replace(
        "from store.", f"from {source}"
    )


def define_views(cursor: Cursor, archived: str | None) -> None:
    """`whole` has each table of `store`, with the archive's rows if `archived` defines it so."""
    views = read_sql("functions") + read_sql("views").replace("{flag_names}", flag_names("and"))
    stamp = hashlib.sha256(f"{views} {archived or _NO_ARCHIVE}".encode()).hexdigest()
    stamps = cursor.execute("select comment from duckdb_tables() where table_name = 'format'")
    if (stamp,) in stamps.fetchall():
        return
    if archived:
        views = re.sub(r"from store\.(\w+)", lambda found: f"from {whole(found[1])}", views)
    cursor.execute(f"""
        begin; drop schema if exists archive cascade; create schema if not exists whole;
        {archived or _NO_ARCHIVE} {views} {_FOR_0_1} {_comments(views)}
        comment on table store.format is '{stamp}'; commit
    """)


def _comments(views: str) -> str:
    statements = []
    for about, view, columns in _VIEW.findall(views):
        statements.append(f"comment on view {view} is $${about}$$;")
        statements += [
            f'comment on column {view}."{column}" is $${meaning}$$;'
            for column, meaning in _COLUMN.findall(columns)
        ]
    return "\n".join(statements)
