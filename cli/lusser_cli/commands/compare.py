from dataclasses import replace
from typing import Annotated

import typer

from lusser.errors import LusserError
from lusser_cli.options import Format, with_filter
from lusser_cli.output import print_json, print_table
from lusser_cli.pages.comparison import print_comparison
from lusser_collector import Filter, History


@with_filter
def command(
    filter: Filter,
    base: Annotated[
        str | None, typer.Argument(help="A version, or a window of time such as 48h..24h.")
    ] = None,
    candidate: Annotated[
        str | None, typer.Argument(help="Another version, or a window such as 24h.. (until now).")
    ] = None,
    at: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Compare the runs before this time with those after."),
    ] = None,
    format: Format = "table",
) -> None:
    """Say whether the candidate is better, worse, or cannot be told from the base, and why.

    "Cannot tell" means that the 95% interval of the difference includes zero. It does not mean that
    the sides are the same. Either end of a window can be left open.
    """
    if at and not base:
        names, sides = ("before", "after"), (replace(filter, until=at), replace(filter, since=at))
    elif base and candidate and not at:
        names, sides = (base, candidate), (_side(filter, base), _side(filter, candidate))
    else:
        raise LusserError("Name two versions or two windows (FROM..TO), or else give --at TIME.")
    comparison = History().compare(*sides)
    if format == "csv":
        print_table(comparison, format)
    elif format == "json":
        print_json({"base": names[0], "candidate": names[1]} | comparison.to_pylist()[0])
    else:
        print_comparison(comparison.to_pylist()[0], *names)


def _side(filter: Filter, name: str) -> Filter:
    since, is_window, until = name.partition("..")
    if is_window:
        return replace(filter, since=since or filter.since, until=until or filter.until)
    if filter.version:
        raise LusserError(f"--version would hide the version {name!r}. Leave it out.")
    return replace(filter, version=name)
