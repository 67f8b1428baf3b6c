"""Which copy of a run is current, where the archive holds several. Spark runs this SQL too.

A collector merges what the archive has of a trace before it writes that trace again, under the
next revision. Copies with one revision were written at the same moment, and the larger wins.
"""

_PRECEDENCE = "revision desc, spans desc, part desc"


def _repeated(table: str, key: str) -> str:
    """Copies are few, and counting hashes is far cheaper than sorting every id."""
    return f"""hash({key}) in (
        select hash({key}) from archived_{table} group by hash({key}) having count(*) > 1
    )"""


# These queries read `archived_traces` and `archived_runs`, which include every copy.
SUPERSEDED = {
    "superseded_traces": f"""
        select part, trace_id from (
            select part, trace_id,
                row_number() over (partition by trace_id order by {_PRECEDENCE}) as place
            from archived_traces where {_repeated("traces", "trace_id")}
        ) where place > 1""",
    # A late span can give a trace's run another id, so a run is superseded with its first trace.
    "superseded_runs": f"""
        select part, run_id from (
            select part, run_id, fallen,
                row_number() over (partition by run_id order by fallen, {_PRECEDENCE}) as place
            from (
                select runs.part, runs.run_id, traces.revision, traces.spans,
                    old.part is not null as fallen
                from (
                    select part, run_id, trace_id from archived_runs
                    where {_repeated("runs", "run_id")}
                        or trace_id in (select trace_id from superseded_traces)
                ) as runs
                left join archived_traces as traces
                    on traces.part = runs.part and traces.trace_id = runs.trace_id
                left join superseded_traces as old
                    on old.part = runs.part and old.trace_id = runs.trace_id
            )
        ) where fallen or place > 1""",
}


def standing_sql(table: str) -> str:
    """The rows of `archived_<table>` with each run once."""
    by_trace = table in ("spans", "traces", "unread")
    old, key = ("traces", "trace_id") if by_trace else ("runs", "run_id")
    return f"select * from archived_{table} anti join superseded_{old} using (part, {key})"
