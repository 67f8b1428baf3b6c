"""The part of a home's status that needs the open store."""

import shutil
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from lusser import Approvals
from lusser.errors import LusserError
from lusser.ledger import open_ledger
from lusser_collector.store.archive.parts import day_of
from lusser_collector.store.positions import lags
from lusser_collector.store.reading.unread import unread
from lusser_collector.store.store import OUTDATED, Store

_STORED = """
    select count(*) as runs, (select count(*) from store.spans) as spans,
        min(started_at) as first_run_at, max(started_at) as last_run_at
    from store.runs
"""
_ARCHIVED = """
    select count(*) as runs from archive.standing_runs anti join store.runs using (run_id)
"""


def describe(store: Store) -> dict[str, Any]:
    archive, problems = store.archive, [*store.maintenance.faults.values()]
    warnings = store.catch_up()  # then `peek`, because `query` fails on a faulty archive
    problems += [warning for warning in warnings if warning != OUTDATED]
    [history] = store.peek(_STORED).to_pylist()
    history["unread"] = []
    with suppress(LusserError):  # A faulty archive is reported below.
        history["unread"] = unread(store.peek)
    for name in ("first_run_at", "last_run_at"):
        history[name] = history[name] and history[name].isoformat(timespec="seconds")

    def archived() -> dict[str, Any] | None:
        days = [day_of(part).isoformat() for part in archive.parts()]
        if not days and archive.is_in_home:
            return None
        return {
            "folder": str(archive.root),
            "runs": store.query(_ARCHIVED)[0][0].as_py() if days else 0,
            "bytes": archive.size(),
            "first_day": min(days, default=None),
            "last_day": max(days, default=None),
        }

    def ledger() -> dict[str, Any] | None:
        if not (found := open_ledger(home=store.home)).exists():
            return None
        return {"place": found.name, "waiting": len(Approvals(home=store.home).list())}

    def forwarding() -> list[dict[str, Any]]:
        return [asdict(lag) for lag in lags(store.home, store.query)]

    parts: dict[str, Any] = {}
    for name, read in (("archive", archived), ("ledger", ledger), ("forwarding", forwarding)):
        try:
            parts[name] = read()
        except LusserError as error:
            problems.append(str(error))
    return parts | {
        "history": history | {"home": str(store.home), "bytes": store.maintenance.database.size()},
        "free_bytes": shutil.disk_usage(store.home).free,
        "outdated": OUTDATED in warnings,
        "problems": list(dict.fromkeys(problems)),
    }
