"""Deriving again the runs that older code derived, in the database and in the archive."""

import math
import time
from pathlib import PurePosixPath

from lusser_collector.store.archive.archived import archived_rows
from lusser_collector.store.archive.parts import day_of
from lusser_collector.store.maintenance.expiry import rows_of_slice, slice_everything
from lusser_collector.store.sql import literal
from lusser_collector.store.store import Store

_BYTES_A_SECOND = 10**6  # a cautious estimate of how fast archive files are derived again


def rebuild(store: Store) -> None:
    """Derive every stored run again, and those of the archive that are outdated."""
    store.deriver.rebuild()
    renew(store)


def renew(store: Store, seconds: float = math.inf) -> None:
    """Derive outdated runs again for about `seconds`.

    The next call continues, even after a crash.
    """
    deadline = time.monotonic() + seconds
    store.deriver.renew(seconds)
    archived = store.maintenance.archived
    archived.refresh()
    for part in reversed(archived.outdated):
        size = sum(path.stat().st_size for path in store.archive.files(part) if path.exists())
        if time.monotonic() + size / _BYTES_A_SECOND < deadline:
            _renew_part(store, part)
    archived.refresh()


def _renew_part(store: Store, part: str) -> None:
    """Derive a part again in a temporary store.

    The new part supersedes the old, which is then dropped.
    """
    maintenance, archive = store.maintenance, store.archive
    in_part = f"where part = {literal(PurePosixPath(part).stem)}"
    with maintenance.scratch() as folder, maintenance.cursor() as cursor, archive.held():
        maintenance.archived.show()
        if part not in maintenance.archived.outdated:  # another collector has renewed it
            return
        traces = cursor.sql(f"select * exclude part from archive.archived_traces {in_part}")
        with Store(folder, "lusser rebuild", archive.root) as own:
            for rows in archived_rows(cursor, in_part, in_part):
                own.write(rows)
            own.deriver.catch_up()
            own.learner.score_new_runs()  # by this part's runs and verdicts alone
            with own.maintenance.cursor() as other:
                other.register("traces", traces.to_arrow_table())
                slice_everything(other, "traces")
                selects = rows_of_slice() | {"traces": "from slice"}
                archive.write(other, day_of(part), selects, store.home)
        with maintenance.archived.lock:
            archive.drop(part)
            maintenance.archived.show()
