"""What the commands that answer a request share."""

from typing import Annotated

import typer

from lusser import Approval, LusserError, Principal
from lusser.ledger import open_ledger
from lusser.ledger import runs as ledger_runs
from lusser_collector.client.owner import login
from lusser_collector.common.rendering import to_json

Id = Annotated[str, typer.Argument(metavar="ID", help="From `lusser approvals`.")]
By = Annotated[str | None, typer.Option("--by", help="Who decides. [default: your user name]")]
Roles = Annotated[
    list[str] | None,
    typer.Option("--role", metavar="ROLE", help="A role of yours, if the request needs one."),
]
Reason = Annotated[str | None, typer.Option("--reason", help="Why, for the audit log.")]
Ledger = Annotated[
    str | None,
    typer.Option("--ledger", help="A SQLite file or a PostgreSQL URL, in place of LUSSER_LEDGER."),
]


def decider(by: str | None, roles: list[str] | None) -> Principal:
    if (name := login() if by is None else by) is None:
        raise LusserError("This account has no user name. Say who decides with --by.")
    return Principal(name, roles or ())


def describe(approval: Approval) -> str:
    return f"{approval.tool} {to_json(approval.arguments)} in run {approval.run_id}"


def how_to_resume(approval: Approval, ledger: str | None) -> str:
    """The application's next step, which depends on what made the request."""
    database, run_id = open_ledger(ledger), approval.run_id
    if (guarded := ledger_runs.profile_of(database, run_id).get("guarded")) == "proxy":
        return "repeats the call, or at once if `lusser guard` still holds it"
    if guarded:
        who = f", principal={approval.principal.id!r}" if approval.principal else ""
        what = f"conversation {approval.conversation!r}" if approval.conversation else "the agent"
        return f"resumes {what} inside guard.run({approval.agent!r}, run_id={run_id!r}{who})"
    if ledger_runs.has_conversation(database, run_id):
        return f"calls agent.resume({run_id!r})"
    return f"calls executor.resume({approval.id!r}), or repeats the call in that run"
