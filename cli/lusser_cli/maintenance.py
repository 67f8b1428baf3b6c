"""What the maintenance commands share: requesting a task, and printing its result."""

from typing import Annotated

import typer

from lusser.errors import LusserError
from lusser.util.home import find_home
from lusser_cli.output import say
from lusser_collector.analysis.words import counted
from lusser_collector.client import connect
from lusser_collector.common.records import Json
from lusser_collector.store.maintenance.limits import size

DryRun = Annotated[bool, typer.Option("--dry-run", help="Only count the runs.")]


def perform(task: str, **arguments: object) -> Json:
    """A mistyped LUSSER_HOME must not pass for a home with nothing to do."""
    if not find_home().is_dir():
        raise LusserError(
            f"There is no home at {find_home()}. Run this on the collector's machine, "
            "with its LUSSER_HOME."
        )
    with connect() as connection:
        return connection.maintain(task, **arguments)


def print_result(result: Json, dry_run: bool, *, archiving: bool = False) -> None:
    if archiving or result["archived_runs"]:
        runs = counted(result["archived_runs"], "run")
        say(f"{'Would move' if dry_run else 'Moved'} {runs} to {result['archive']}.")
    if not archiving:
        say(f"{'Would remove' if dry_run else 'Removed'} {counted(result['removed_runs'], 'run')}.")
    if result["held_runs"]:
        runs = counted(result["held_runs"], "run")
        say(f"Kept {runs} that a forward target or an approver has yet to get.")
    if result["ledger_forgotten"]:
        say(f"The ledger forgot {counted(result['ledger_forgotten'], 'run')}.")
    if result["ledger_kept"]:
        say(
            f"The ledger keeps {counted(result['ledger_kept'], 'run')} with a live claim or "
            "approval. Settle and finish each, then prune again."
        )
    if not dry_run:
        say(f"On disk: {size(result['bytes_before'])} before, {size(result['bytes_after'])} now.")
