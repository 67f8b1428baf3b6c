from pathlib import Path
from typing import Annotated

import typer

from lusser_cli.maintenance import perform
from lusser_cli.output import say, warn
from lusser_collector.store.maintenance.limits import size


def command(
    folder: Annotated[Path, typer.Argument(help="A new or empty folder.")],
    no_archive: Annotated[
        bool, typer.Option("--no-archive", help="Leave out an archive that is backed up otherwise.")
    ] = False,
) -> None:
    """Copy the whole home, while agents and the collector go on.

    A backup has the database, the archive, a SQLite ledger, the spool, tokens, prices, forwarding
    positions and the fingerprint key. FOLDER must be new or empty. With --no-archive, a restored
    home points to the archive if that is outside the home.
    """
    target = folder.expanduser().absolute()
    made = perform("backup", target=str(target), with_archive=not no_archive)
    say(f"Backed up {size(made['bytes'])} to {target}. `lusser restore` reads it.")
    if made["ledger_left_out"]:
        warn(f"The ledger is in {made['ledger_left_out']}. Back it up with pg_dump.")
