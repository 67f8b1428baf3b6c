"""Options that several commands share."""

from typing import Annotated, Literal

import typer

Format = Annotated[
    Literal["table", "json", "csv"], typer.Option("--format", help="How to print the answer.")
]
