from typing import Annotated, Literal

import typer

from lusser.errors import LusserError
from lusser.util.home import find_home
from lusser_cli.options import Format
from lusser_cli.output import print_rows, say, warn
from lusser_collector.server.tokens import Tokens


def command(
    action: Annotated[Literal["add", "list", "remove"], typer.Argument(help="What to do.")],
    name: Annotated[
        str | None, typer.Argument(help="Who holds it. Verdicts and approvals record this name.")
    ] = None,
    rights: Annotated[
        list[str] | None,
        typer.Option(
            "--rights", metavar="RIGHTS", help="For add: any of send, read and review, with commas."
        ),
    ] = None,
    roles: Annotated[
        list[str] | None,
        typer.Option(
            "--role",
            metavar="ROLE",
            help="For add: a role that an approval may ask for. Repeatable.",
        ),
    ] = None,
    format: Format = "table",
) -> None:
    """Add, list or remove the tokens of this home's collector. A change applies at once."""
    tokens = Tokens(find_home())
    if action == "list":
        print_rows(["name", "rights", "roles", "created_at"], list(tokens), format)
    elif name is None:
        raise LusserError(f"The token's name is missing. Run `lusser token {action} NAME`.")
    elif action == "add":
        say(tokens.add(name, ",".join(rights or ()).split(","), roles or ()))
        warn("Keep this token now: it cannot be shown again.")
    else:
        tokens.remove(name)
        say(f"Removed {name}.")
