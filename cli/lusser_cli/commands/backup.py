from pathlib import Path
from typing import Annotated

import typer

from lusser.errors import LusserError
from lusser.home import find_home
from lusser_cli.output import say, warn
from lusser_collector.access import connect
from lusser_collector.upkeep.limits import size


def command(
    folder: Annotated[Path, typer.Argument(help="A new or empty folder.")],
    no_archive: Annotated[
        bool, typer.Option("--no-archive", help="Leave out an archive that is backed up otherwise.")
    ] = False,
) -> None:
    """Copy the whole home, while agents and the collector go on."""
    if not find_home().is_dir():
        raise LusserError(f"There is no home at {find_home()}. Check LUSSER_HOME.")
    target = folder.expanduser().absolute()
    with connect() as connection:
        made = connection.upkeep("backup", target=str(target), with_archive=not no_archive)
    say(f"Backed up {size(made['bytes'])} to {target}. `lusser restore` reads it.")
    if made["ledger_left_out"]:
        warn(f"The ledger is in {made['ledger_left_out']}. Back it up with pg_dump.")
