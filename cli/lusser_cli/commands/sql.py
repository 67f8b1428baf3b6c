import io
import sys
from typing import Annotated, cast

import typer

from lusser_cli.options import Format
from lusser_cli.output import print_table
from lusser_collector import History


def command(
    query: Annotated[str, typer.Argument(help="One read-only statement, or - for standard input.")],
    max_rows: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Fail, and do not cut, past this many rows."),
    ] = None,
    format: Format = "table",
) -> None:
    """Query the history with DuckDB's SQL.

    The tables are runs, steps, messages, model_calls, verdicts, scores and spans. The query is one
    select or pivot statement. In CSV, a cell that a spreadsheet would run as a formula gets a
    leading apostrophe. A column with a date outside the years 1 to 9999 is printed as DuckDB's own
    text.
    """
    if query == "-":
        from lusser_collector.importers.files import unpack  # slow to import

        query = unpack(cast(io.BufferedIOBase, sys.stdin.buffer)).text().read()
    print_table(History().sql(query, max_rows=max_rows), format)
