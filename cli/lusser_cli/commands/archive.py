from typing import Annotated

import typer

from lusser_cli.maintenance import DryRun, perform, print_result
from lusser_collector.store.maintenance.limits import read_age


def command(
    older_than: Annotated[
        str, typer.Option(metavar="AGE", help="Runs that ended longer ago, as 7d.")
    ],
    dry_run: DryRun = False,
) -> None:
    """Move old runs to Parquet files, where SQL and the dashboard still see them."""
    result = perform("archive", older_than=read_age(older_than), dry_run=dry_run)
    print_result(result, dry_run, archiving=True)
