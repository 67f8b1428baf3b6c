from typing import Annotated, Literal

import typer

from lusser_cli.output import print_json
from lusser_cli.pages.status import print_status
from lusser_collector.client.status import read_status


def command(
    format: Annotated[
        Literal["table", "json"], typer.Option(help="How to print the answer.")
    ] = "table",
) -> None:
    """Show where the home is, what is running, and what is queued or dropped."""
    status = read_status()
    if format == "json":
        print_json(status)
    else:
        print_status(status)
    if status["problems"]:
        raise typer.Exit(1)
