from typing import Annotated

import typer

from lusser.errors import LusserError
from lusser_cli.maintenance import DryRun, perform, print_result
from lusser_collector.store.maintenance.limits import Limits, read_age, read_size


def command(
    runs: Annotated[
        list[str] | None,
        typer.Option("--run", metavar="ID", help="This run, by its whole id. Repeatable."),
    ] = None,
    users: Annotated[
        list[str] | None,
        typer.Option("--user", metavar="ID", help="Every run for this principal. Repeatable."),
    ] = None,
    older_than: Annotated[
        str | None, typer.Option(metavar="AGE", help="Runs that ended longer ago, as 30d.")
    ] = None,
    max_size: Annotated[
        str | None, typer.Option(metavar="SIZE", help="The oldest runs beyond this, as 20GB.")
    ] = None,
    dry_run: DryRun = False,
) -> None:
    """Remove whole runs for good: from the database, the archive and the ledger.

    A run is as old as its latest span, and goes together with any run that shares a trace with it.
    --run and --user exit with 2 if a name matches nothing. With several collectors, prune each.
    """
    limits = Limits(retention=read_age(older_than), max_size=read_size(max_size))
    if bool(runs or users) == (limits != Limits()):
        raise LusserError(
            "Say what to remove: either by --run and --user, or by --older-than and --max-size."
        )
    result = perform(
        "prune",
        runs=runs or [],
        users=users or [],
        older_than=limits.retention,
        max_size=limits.max_size,
        dry_run=dry_run,
    )
    print_result(result, dry_run)
    if result["unmatched"]:
        raise LusserError(
            f"No run has the id or principal {result['unmatched'][0]!r}. "
            'Find it with `lusser sql "select run_id, principal from runs"`.'
        )
