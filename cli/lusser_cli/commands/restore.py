import os
from pathlib import Path
from typing import Annotated

import typer

from lusser.ledger.database import FILE_NAME as LEDGER
from lusser.util.home import find_home
from lusser_cli.output import say


def command(
    folder: Annotated[Path, typer.Argument(help="A folder that `lusser backup` made.")],
) -> None:
    """Make a new home at LUSSER_HOME from a backup.

    Nothing changes unless every checksum in backup.json holds.
    """
    from lusser_collector.store.maintenance.backups import (
        restore,  # `--help` should not load DuckDB
    )

    home = find_home()
    about = restore(folder.expanduser(), home)
    say(f"Restored {home} as of {about['made_at']}.")
    if about["archive"] and not about["archive_was_in_home"]:
        say(f"The archive, which was at {about['archive']}, is now in the home.")
    if about["ledger_left_out"]:
        say(f"The ledger, in {about['ledger_left_out']}, is not in the backup.")
    if about["ledger"] and os.environ.get("LUSSER_LEDGER"):
        say(f"LUSSER_LEDGER is set. Move {home / LEDGER} there before any agent starts.")
    if about["ledger"]:
        say("The ledger knows of no effect since then: check those before you resume a run.")
