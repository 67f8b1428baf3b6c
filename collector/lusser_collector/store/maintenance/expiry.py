"""Finding the age of each stored trace, and deleting the old ones.

A run can span traces and a trace can hold runs. Connected runs and traces form a unit.
It has the age of its latest span, and is kept or deleted as a whole.
"""

from datetime import date

from lusser_collector.store.maintenance.maintenance import Maintenance
from lusser_collector.store.positions import forwarded_through
from lusser_collector.store.sql import ASSESSED, ASSESSMENTS, STORED, Cursor

SPANS_A_SLICE = 500_000  # bounds a part of the archive, and how long ingest waits for a deletion

_LINKS = """
    create or replace temp table links as
    select run_id, unnest(trace_ids) as trace_id from store.runs
    union select run_id, trace_id from store.spans where run_id is not null
"""
# A span without a time, or from the future, ages from its arrival.
_SURVEY = """
    {links};

    create or replace temp table ages as
    select trace_id, trace_id as unit, spans, weight, traces.batch,
        least(make_timestamptz(end_ns // 1000), arrived_at) as ended_at,
        traces.batch > {forwarded} or trace_id in (
            select trace_id from links where run_id in (
                select run_id from {assessed} where batch > {forwarded}
                union all
                select run_id from store.runs
                where outcome = 'waiting' and expires_at > now()
            )
        ) as held
    from (
        select trace_id, count(*) as spans, sum({weight}) as weight, max(batch) as batch,
            max(greatest(start_ns, end_ns)) filter (start_known) as end_ns,
            max(arrived_at) as arrived_at
        from store.spans where batch <= {through} group by trace_id
    ) as traces;

    create or replace temp table joins as
    from links where run_id in (select run_id from links group by run_id having count(*) > 1)
"""
_LATEST = "max(unit) as unit, max(batch) as batch, max(ended_at) as ended_at, max(held) as held"
_PROPAGATE = f"""
    update ages set unit = new.unit, batch = new.batch, ended_at = new.ended_at, held = new.held
    from (
        select trace_id, {_LATEST} from joins join (
            select run_id, {_LATEST} from joins join ages using (trace_id) group by run_id
        ) using (run_id) group by trace_id
    ) as new
    where ages.trace_id = new.trace_id and (ages.unit, ages.batch, ages.ended_at, ages.held)
        <> (new.unit, new.batch, new.ended_at, new.held)
"""
_BYTES = "200 + size"
_OLDEST_FIRST = "order by ended_at, batch, unit"
_RUNS = """
    create or replace temp table slice_runs as
    select run_id, max(ended_at) as ended_at from (
        select run_id, ended_at from links join slice using (trace_id)
        union all select trace_id, ended_at from slice
    ) group by run_id
"""
# Keeps each unit that got a span, a verdict or a score after the ages were computed.
_EXCLUDE_UPDATED = """
    delete from slice where unit in (
        with news as (
            select unnest([trace_id, run_id]) as key from store.spans where batch > {through}
            union select subject from {assessed} where batch > {through}
        )
        select unit from slice where trace_id in (
            from news union all select trace_id from links where run_id in (from news)
        )
    )
"""


def rows_of_slice() -> dict[str, str]:
    """For each table, a query for the slice's rows and the time at which their run ended."""
    return {table: _rows_of_slice(table) for table in STORED}


def slice_everything(cursor: Cursor, traces: str) -> None:
    """Puts these traces in `slice`, and all the stored runs that they hold in `slice_runs`."""
    cursor.execute(f"create or replace temp table slice as from {traces}; {_LINKS}; {_RUNS}")


def _rows_of_slice(table: str) -> str:
    chosen, key = ("slice", "trace_id") if table == "spans" else ("slice_runs", "run_id")
    return f"select stored.*, ended_at from store.{table} as stored join {chosen} using ({key})"


class TraceAges:
    def __init__(self, maintenance: Maintenance, cursor: Cursor, *, weighed: bool = False) -> None:
        self._maintenance = maintenance
        self._cursor = cursor
        with maintenance.exclusively() as tables:
            self._through = tables.batch
        forwarded = forwarded_through(maintenance.home)
        self._forwarded = self._through if forwarded is None else forwarded
        weight = _BYTES if weighed else "1"
        cursor.execute(
            _SURVEY.format(
                links=_LINKS,
                assessed=ASSESSED,
                through=self._through,
                forwarded=self._forwarded,
                weight=weight,
            )
        )
        while self._number(_PROPAGATE):
            pass

    def choose_before(self, time: float) -> None:
        self._choose(f"from ages where ended_at < to_timestamp({max(0, time)})")

    def choose_oldest(self, share: float) -> None:
        """Choose the oldest traces that make up at least this share of the stored bytes."""
        self._choose(f"""
            from ages qualify {share} * sum(weight) over () > coalesce(sum(weight) over (
                {_OLDEST_FIRST} groups between unbounded preceding and 1 preceding
            ), 0)
        """)

    def count_runs(self, *, held: bool) -> int:
        return self._number(f"""
            select count(*) from store.runs
            where trace_id in (select trace_id from chosen where held = {held})
        """)

    def latest_end(self) -> float:
        sql = "select coalesce(max(epoch(ended_at)), 0) from chosen where not held"
        return float(self._cursor.execute(sql).fetchall()[0][0])

    def slices(self) -> list[tuple[date, int]]:
        """The chosen traces in portions, oldest first. Each has a day, and a number within it."""
        sql = "select distinct day, number from chosen where not held order by all"
        return self._cursor.execute(sql).fetchall()

    def load_slice(self, day: date, number: int) -> None:
        """Puts its traces in `slice`, and their runs in `slice_runs`."""
        self._cursor.execute(f"""
            create or replace temp table slice as
            from chosen where not held and day = '{day}' and number = {number}; {_RUNS}
        """)

    def delete_slice(self) -> int:
        """Returns the number of runs deleted."""
        run = self._cursor.execute
        with self._maintenance.archived.lock, self._maintenance.exclusively() as tables:
            tables.forget()
            if self._number(_EXCLUDE_UPDATED.format(through=self._through, assessed=ASSESSED)):
                run(_RUNS)
            run("begin")
            gone = {
                table: self._number(f"delete from store.{table} where {_in_slice(table)}")
                for table in STORED
            }
            run("commit")
        return gone["runs"]

    def delete_strays(self, before: float) -> int:
        """Delete old verdicts and scores whose run never arrived."""
        is_stray = f"""
            run_id not in (select run_id from store.runs) and batch <= {self._forwarded}
            and run_id not in (select run_id from store.set_aside)
            and arrived_at < to_timestamp({max(0, before)})"""
        with self._maintenance.exclusively():
            return sum(
                self._number(f"delete from store.{table} where {is_stray}") for table in ASSESSMENTS
            )

    def _choose(self, select: str) -> None:
        self._cursor.execute(f"""
            create or replace temp table chosen as
            select *,
                sum(spans) over (partition by day {_OLDEST_FIRST}) // {SPANS_A_SLICE} as number
            from (select *, make_timestamp(epoch_us(ended_at))::date as day from ({select}))
        """)

    def _number(self, sql: str) -> int:
        return int(self._cursor.execute(sql).fetchall()[0][0])


def _in_slice(table: str) -> str:
    if table == "spans":
        return "trace_id in (select trace_id from slice)"
    return "run_id in (select run_id from slice_runs)"
