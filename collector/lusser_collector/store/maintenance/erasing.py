"""Removing named runs, or a user's, from the database, the archive and the ledger."""

from collections.abc import Sequence

import pyarrow as pa

from lusser import redaction
from lusser.ledger import open_ledger
from lusser.ledger.maintenance import forget
from lusser_collector.common.records import Span
from lusser_collector.derive import derive
from lusser_collector.derive.merge_models import SLACK_NS
from lusser_collector.dialects.labels import PRINCIPAL
from lusser_collector.store import contents
from lusser_collector.store.learning.forgetting import forget_in_archive, forget_removed_runs
from lusser_collector.store.maintenance.maintenance import Maintenance
from lusser_collector.store.maintenance.pruning import PruneResult
from lusser_collector.store.reading.spans import abridged_spans, runs_of_spans
from lusser_collector.store.rows import SPAN_COLUMNS
from lusser_collector.store.sql import STORED, Cursor

_OF_RUN = "run_id in (select run_id from erased_runs)"
_OF_TRACE = "trace_id in (from erased_traces)"
_OF_SPAN = "trace_id || span_id in (from erased_spans)"
_OF_SUBJECT = f"{_OF_RUN} or run_id in (from erased_traces) or run_id in (from named_runs)"
# Rows match by trace too, because the archive may hold an earlier copy of a run under another id.
_ERASED = {
    **dict.fromkeys(("spans", "steps", "model_calls"), f"({_OF_TRACE} or {_OF_RUN} or {_OF_SPAN})"),
    **dict.fromkeys(("runs", "unread"), f"({_OF_TRACE} or {_OF_RUN})"),
    "traces": _OF_TRACE,
    **dict.fromkeys(("messages", "set_aside"), f"({_OF_RUN} or run_id in (from erased_traces))"),
    "verdicts": f"({_OF_SUBJECT})",
    "scores": f"({_OF_SUBJECT} or source = 'user' and scored_by in (from named_users))",
}
# Messages do not name their spans, so those of an earlier copy are found by its other rows.
_COPIES = "create or replace temp table erased_copies as " + " union ".join(
    f"select part || run_id from archive.archived_{table} where {_ERASED[table]}"
    for table in ("steps", "model_calls", "runs")
)
_IN_ARCHIVE = _ERASED | {"messages": "part || run_id in (from erased_copies)"}
_CHOOSE = f"""
    create or replace temp table erased_runs as
    select run_id, principal, trace_ids, started_at, last_span_at from whole.runs
    where run_id in (from named_runs) or principal in (from named_users)
    union all by name
    select run_id, trace_ids from whole.set_aside where run_id in (from named_runs)
    union all by name
    select run_id, trace_ids, any_value(principal) as principal
    from whole.set_aside join named_traces on list_contains(trace_ids, trace_id)
    where run_id not in (from named_runs) group by all;

    create or replace temp table shared_traces as
    select unnest(trace_ids) as trace_id from erased_runs
    intersect select unnest(trace_ids) from whole.runs where not {_OF_RUN};

    create or replace temp table erased_traces as
    select unnest(trace_ids) as trace_id from erased_runs except from shared_traces
"""
_RUNLESS = "trace_id not in (select unnest(trace_ids) from whole.runs)"
_PATHS = [f'$."{name}"' for name in PRINCIPAL]
_PRINCIPALS = " || ".join(
    f"(if(starts_with({it}, '\"'), whole_json({it}), {it}) ->> {_PATHS})"
    for it in ("attributes", "resource")
)
# Traces that name a user, and are no run or are set aside.
_NAMED_TRACES = f"""
    create or replace temp table named_traces as select distinct trace_id, principal from (
        select trace_id, unnest(list_intersect({_PRINCIPALS}, $users::varchar[])) as principal
        from whole.packed_spans where {{wanted}} and {_RUNLESS}
    )"""
_OF_DERIVED_RUNS = """
    trace_id in (select unnest(trace_ids) from erased_runs where last_span_at is not null)"""
_DURING = f"""
    {_RUNLESS} and trace_id in (
        select trace_id from (from whole.packed_spans where {_RUNLESS}) as spans join erased_runs
        on start_ns between epoch_ns(erased_runs.started_at) - {SLACK_NS}
            and epoch_ns(last_span_at) + {SLACK_NS}
        where contains(attributes, 'model')
    )
"""


def erase(
    maintenance: Maintenance, runs: Sequence[str], users: Sequence[str], *, dry_run: bool = False
) -> PruneResult:
    """Erase runs. The order of deletions lets a second try finish an interrupted one."""
    result, stored_as = PruneResult(), redaction.current().identifier
    named_runs = {*runs, *map(stored_as, runs)}
    named_users = {form for user in users for form in _forms(user)}
    with maintenance.cursor() as cursor:
        maintenance.archive.check()
        maintenance.archived.refresh()
        with maintenance.exclusively():  # derives the latest runs, so that they can be found
            pass
        _put(cursor, "named_runs", named_runs)
        _put(cursor, "named_users", named_users)
        selected = _choose(cursor, sorted(named_users))
        result.removed_runs = len(selected)
        in_ledger: dict[str, str | None] = {}

        def matching(run_id: str, principal: str | None) -> bool:
            names = {run_id, stored_as(run_id)}
            is_theirs = principal and named_users and named_users & _forms(principal)
            if is_theirs or any(n in selected or n in named_runs for n in names):
                in_ledger[run_id] = principal
            return run_id in in_ledger and not dry_run

        result.ledger_forgotten = forget(open_ledger(home=maintenance.home), matching=matching)
        if not dry_run:
            result.ledger_kept = len(in_ledger) - result.ledger_forgotten
            if maintenance.database.shows_archive:
                cursor.execute(_COPIES)
            else:
                _put(cursor, "erased_copies", set())
            forget_in_archive(maintenance, cursor, "select run_id from erased_runs")
            maintenance.archive.remove(cursor, _IN_ARCHIVE)
            maintenance.archive.remove_drafts(older_than=0)
            _delete(maintenance, cursor)
            forget_removed_runs(maintenance, cursor)
    found = {*selected, *selected.values(), *in_ledger}
    found.update(*map(_forms, filter(None, {*in_ledger.values()})))
    result.unmatched = [name for name in (*runs, *users) if not found & _forms(name)]
    return result


def _forms(user: str) -> set[str]:
    """What a user's id may be stored as. Release 0.1 hashed an address with its capitals."""
    redactor = redaction.current()
    return {user, redactor.identifier(user), redactor.user(user)}


def _choose(cursor: Cursor, users: list[str]) -> dict[str, str | None]:
    """Fills the temporary tables that list what to erase.

    Returns the runs, with their principals.
    """
    cursor.execute(_NAMED_TRACES.format(wanted="true" if users else "false"), {"users": users})
    cursor.execute(_CHOOSE)
    selected = dict(cursor.execute("select run_id, principal from erased_runs").fetchall())
    # Where a trace also holds someone else's run, only the selected run's spans go.
    shared = cursor.sql("from whole.packed_spans where trace_id in (from shared_traces)")
    theirs = runs_of_spans(shared.to_arrow_table()).items()
    _put(cursor, "erased_spans", {"".join(key) for key, run_id in theirs if run_id in selected})
    _put(cursor, "duplicate_traces", _duplicate_traces(cursor))
    cursor.execute("insert into erased_traces from duplicate_traces")
    cursor.execute("insert into erased_traces select trace_id from named_traces")
    return selected


def _duplicate_traces(cursor: Cursor) -> set[str]:
    """Traces that repeat a selected run's model call. If kept, each would become a run."""
    others = _spans(cursor, _DURING)
    if not (lone := {run["run_id"]: run["trace_id"] for run in derive(others).runs}):
        return set()
    ours = _spans(cursor, _OF_DERIVED_RUNS)
    left = {run["run_id"] for run in derive([*ours, *others]).runs}
    return {trace for run, trace in lone.items() if run not in left}


def _delete(maintenance: Maintenance, cursor: Cursor) -> None:
    found = (f"from store.{table} where {_ERASED[table]} limit 1" for table in STORED)
    if not any(cursor.execute(sql).fetchall() for sql in found):
        return
    maintenance.mark_for_compaction()
    with maintenance.archived.lock, maintenance.exclusively() as tables:
        cursor.execute("begin")
        for table in STORED:
            cursor.execute(f"delete from store.{table} where {_ERASED[table]}")
        cursor.execute("commit")
        shared = cursor.execute("from shared_traces").fetchall()
        tables.forget()
        maintenance.deriver.derive([trace for (trace,) in shared])


def _spans(cursor: Cursor, condition: str) -> list[Span]:
    found = cursor.sql(f"select {SPAN_COLUMNS} from whole.packed_spans where {condition}")
    return abridged_spans(contents.query_on(cursor), found.to_arrow_table())


def _put(cursor: Cursor, table: str, names: set[str]) -> None:
    cursor.register("given", pa.table({"name": pa.array(sorted(names), pa.string())}))
    cursor.execute(f"create or replace temp table {table} as from given")
