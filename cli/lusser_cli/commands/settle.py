import json
from contextlib import suppress
from typing import Annotated

import typer

from lusser import Approvals, LusserError
from lusser_cli.deciding import By, Id, Ledger, Reason, Roles, decider, describe
from lusser_cli.output import say


def command(
    id: Id,
    happened: Annotated[
        bool | None,
        typer.Option("--happened/--did-not-happen", help="What the remote service says."),
    ] = None,
    result: Annotated[
        str | None, typer.Option("--result", help="What repeats of the call get: JSON, or text.")
    ] = None,
    by: By = None,
    roles: Roles = None,
    reason: Reason = None,
    ledger: Ledger = None,
) -> None:
    """Say whether a call with an unknown outcome had its effect.

    Ask the remote service first. While the tool is still running, the call cannot be settled as not
    having happened.
    """
    approvals = Approvals(ledger)
    if happened is None:
        raise LusserError(
            f"Did {describe(approvals.get(id))} have its effect? "
            "Find out, then give --happened or --did-not-happen."
        )
    with suppress(ValueError, RecursionError):
        result = None if result is None else json.loads(result)
    who = decider(by, roles)
    settled = approvals.settle(id, happened=happened, result=result, by=who, reason=reason)
    consequence = "It will not run again." if happened else "It may be asked for again."
    say(f"Settled {describe(settled)}. {consequence}")
