"""Bringing an older database to the present format.

To change the tables, add migrations/NNN.sql. Each script is one transaction, so a kill or a full
disk leaves the format before it. Format 1 is instead copied into a new file, since its spans need
packing, and stays as it is until the copy takes its place.
"""

import logging
import shutil
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pyarrow as pa

from lusser_collector.common.durable import put_in_place
from lusser_collector.content.cache import RecentIds
from lusser_collector.content.expanding import Expander
from lusser_collector.errors import Unavailable
from lusser_collector.store.rows import content_rows, repacked, spans_from
from lusser_collector.store.schema import files
from lusser_collector.store.sql import Cursor, number

FORMAT_VERSION = max(files.migrations())

_SHORT = 1500  # bytes; such a span has too little to share for packing to pay
_BYTES_AT_ONCE = 16 * 2**20
_SIZE = "strlen(attributes) + coalesce(strlen(events), 0)"
# Format 1 noted arrivals only now and then. A batch with no later note counts as just arrived.
_ARRIVED = "coalesce((select min(noted_at) from store.arrivals a where a.batch >= t.batch), now())"

log = logging.getLogger("lusser.collector")


def migrate(path: Path, version: int, scratch: Path) -> None:
    """The file is closed, before and after."""
    scripts = files.migrations()
    if version == 1:
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(mode=0o700)
        try:
            _copy_format_1(path, scratch / "migrated.duckdb", scripts[2])
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
        version = 2
    with closing(files.connect(path, files.memory_limit())) as connection:
        for later in range(version + 1, max(scripts) + 1):
            log.warning("Upgrading the history to format %d.", later)
            stamp = (
                f"update store.format set version = {later}; comment on table store.format is null"
            )
            connection.execute(f"begin; {scripts[later]} {stamp}; commit")


def _copy_format_1(path: Path, draft: Path, tables: str) -> None:
    # Without a limit on memory: DuckDB reads 2,048 rows at a time, and these may be megabytes each.
    with (
        closing(files.connect(path, None, threads="1")) as old,
        closing(files.create(draft, tables)) as new,
    ):
        old.execute("checkpoint")
        _copy_spans(old, new)
        verdicts = old.sql(f"select *, {_ARRIVED} as arrived_at from store.verdicts t")
        files.fill(new, "store.verdicts", verdicts.to_arrow_reader(2048))
        for table in ("steps", "model_calls", "runs"):  # kept until they are derived again
            files.fill(new, f"store.{table}", old.sql(f"from store.{table}").to_arrow_reader(2048))
        through = number(old, "select derived_through from store.progress")
        new.execute(
            f"update store.progress set derived_through = {through}, last_batch = {through}"
        )
        new.execute("checkpoint")
    # DuckDB would replay the old log on the new file.
    if path.with_name(f"{path.name}.wal").exists():
        raise Unavailable(f"{path} could not be closed. Check the free space.")
    put_in_place(draft, path)


def _copy_spans(old: Cursor, new: Cursor) -> None:
    arrivals = old.sql(f"""
        select batch, {_ARRIVED} as arrived_at from (select distinct batch from store.spans) t
    """).to_arrow_table()
    total = number(old, "select count(*) from store.spans")
    new.register("arrivals", arrivals)
    new.execute("create temp table arrived as from arrivals")
    rows = old.sql(f"select *, {_SIZE} as size from store.spans").to_arrow_reader(16)
    stored = RecentIds()
    for spans in _with_progress(files.in_bytes(rows, _BYTES_AT_ONCE), total):
        is_long = [size > _SHORT for size in spans["size"].to_pylist()]
        long = spans.filter(pa.array(is_long))
        packed = repacked(spans_from(long, Expander({})))
        new.register("contents", content_rows(stored.unseen(packed.bodies)))
        new.register("short", spans.filter(pa.array([not it for it in is_long])))
        new.register("long", packed.spans.append_column("batch", long["batch"]))
        new.execute(f"""
            insert into store.contents select {spans["batch"][0].as_py()}, * from contents;
            insert into store.spans by name
            from (from short union all by name from long) join arrived using (batch) order by batch
        """)


def _with_progress(parts: Iterator[pa.Table], total: int) -> Iterator[pa.Table]:
    log.warning("Upgrading the history to format 2. It is safe to stop, and starts over next time.")
    done, said_at = 0, time.monotonic()
    for part in parts:
        yield part
        done += len(part)
        if time.monotonic() - said_at > 5:
            log.warning("Upgrading the history: %s of %s spans.", f"{done:,}", f"{total:,}")
            said_at = time.monotonic()
