"""Taking removed runs out of the reasons of the runs that were compared with them.

One exception remains: an archived run's reasons may still name a run that expired by age or size.
"""

from lusser_collector.store.maintenance.maintenance import Maintenance
from lusser_collector.store.sql import Cursor, literal, number

_CLEARED = {
    "risk_fit": "0",  # which the learner takes as outdated
    "reasons": literal("This run was compared with a run that has since been removed."),
    **dict.fromkeys(
        ("finding", "finding_tool", "finding_argument", "peer", "failed_peer"), "null::varchar"
    ),
}
_NAMES_A_MISSING_RUN = " or ".join(
    f"{name} not in (select run_id from whole.runs)" for name in ("peer", "failed_peer")
)


def forget_removed_runs(maintenance: Maintenance, cursor: Cursor) -> None:
    """Call this after removing runs from the database or the archive."""
    maintenance.archived.show()
    cleared = ", ".join(f"{name} = {value}" for name, value in _CLEARED.items())
    with maintenance.exclusively() as tables:
        tables.forget()  # so that the learner drops its model
        if number(cursor, f"select count(*) from store.runs where {_NAMES_A_MISSING_RUN}"):
            maintenance.mark_for_compaction()
            cursor.execute(f"update store.runs set {cleared} where {_NAMES_A_MISSING_RUN}")


def forget_in_archive(maintenance: Maintenance, cursor: Cursor, run_ids: str) -> None:
    """`run_ids` is a query. Archived runs are not scored again, so they lose those reasons."""
    condition = f"peer in ({run_ids}) or failed_peer in ({run_ids})"
    maintenance.archive.update(cursor, "runs", condition, _CLEARED)
