from pathlib import Path
from typing import Annotated

import typer

from lusser.home import find_home
from lusser_cli.output import say


def command(
    folder: Annotated[Path, typer.Argument(help="A folder that `lusser backup` made.")],
) -> None:
    """Make a new home at LUSSER_HOME from a backup."""
    from lusser_collector.upkeep.backups import restore  # `--help` should not load DuckDB

    about = restore(folder.expanduser(), find_home())
    say(f"Restored {find_home()} as of {about['made_at']}.")
    if about["ledger"]:
        say("The ledger knows of no effect since then: check those before you resume a run.")
