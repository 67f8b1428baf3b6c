"""Maintenance tasks that the home's owner can request. Arguments and answers are JSON."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lusser_collector.errors import BadInput, Unavailable
from lusser_collector.store.maintenance import backups
from lusser_collector.store.maintenance.erasing import erase
from lusser_collector.store.maintenance.pruning import PruneResult
from lusser_collector.store.maintenance.retention import Retention
from lusser_collector.store.store import Store


def perform(store: Store, task: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    if task not in (*_TASKS, "learn"):
        raise BadInput(f"The collector cannot {task!r}. Restart it with this version of Lusser.")
    try:
        store.drain_spool()
        if task == "learn":  # It needs no lock, so it does not hold up retention.
            return store.learner.learn()
        with store.maintenance.lock:
            return _TASKS[task](store, **arguments)
    except OSError as error:
        raise Unavailable(
            f"Cannot {task}: {error}. Check the path, its permissions and free space."
        ) from None


def _prune(
    store: Store,
    runs: Sequence[str] = (),
    users: Sequence[str] = (),
    older_than: float | None = None,
    max_size: int | None = None,
    dry_run: bool = False,
) -> dict[str, Any]:
    def work() -> PruneResult:
        if runs or users:
            return erase(store.maintenance, runs, users, dry_run=dry_run)
        retention = Retention(store.maintenance, dry_run=dry_run)
        if older_than is not None:
            retention.remove_before(time.time() - older_than)
        if max_size is not None:
            retention.fit(max_size)
        return retention.result

    return _measured(store, work, dry_run)


def _archive(store: Store, older_than: float, dry_run: bool = False) -> dict[str, Any]:
    def work() -> PruneResult:
        if not dry_run:
            store.learner.score_new_runs()
        retention = Retention(store.maintenance, dry_run=dry_run)
        retention.archive_before(time.time() - older_than)
        return retention.result

    return _measured(store, work, dry_run)


def _measured(store: Store, work: Callable[[], PruneResult], dry_run: bool) -> dict[str, Any]:
    before = store.maintenance.database.size() + store.archive.size()
    result = work()
    if not dry_run:
        store.maintenance.compact()
    result.bytes_before = before
    result.bytes_after = store.maintenance.database.size() + store.archive.size()
    return asdict(result) | {"archive": str(store.archive.root)}


def _backup(store: Store, target: str, with_archive: bool = True) -> dict[str, Any]:
    return backups.back_up(store.maintenance, Path(target), with_archive=with_archive)


_TASKS: dict[str, Callable[..., dict[str, Any]]] = {
    "prune": _prune,
    "archive": _archive,
    "backup": _backup,
}
