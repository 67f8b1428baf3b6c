from typing import Annotated, Any

import typer

from lusser import Approval, Approvals
from lusser_cli.deciding import Ledger
from lusser_cli.options import Format
from lusser_cli.output import print_rows, say

WAITING = ["id", "state", "tool", "arguments", "principal", "confidence", "earlier_flags", "role"]
WAITING += ["note", "conversation", "run_id", "step", "expires_at"]
AUDIT = ["id", "requested_at", "principal", "tool", "arguments", "approved", "decided_by", "reason"]
AUDIT += ["state", "settled_by", "note", "run_id"]

_NEXT_STEPS = {
    "pending": "To decide: lusser approve ID, or lusser reject ID.",
    "unknown": "To settle: lusser settle ID --happened, or --did-not-happen.",
}


def command(
    everything: Annotated[
        bool, typer.Option("--all", help="The audit log: who asked, who decided, why, what ran.")
    ] = False,
    run: Annotated[str | None, typer.Option("--run", help="Only those of this run.")] = None,
    ledger: Ledger = None,
    format: Format = "table",
) -> None:
    """List the calls that wait for a person: approvals and unknown outcomes."""
    rows: list[dict[str, Any]] = [
        vars(approval) | {"principal": approval.principal and approval.principal.id}
        for approval in Approvals(ledger).list(all=everything, run_id=run)
    ]
    if format != "table":
        print_rows([*Approval.__dataclass_fields__], rows, format)
    elif rows:
        for row in rows:
            flagged = row["earlier_flags"]
            row["earlier_flags"] = [f"step {s['step']}: {' '.join(s['flags'])}" for s in flagged]
        columns = AUDIT if everything else WAITING
        print_rows([name for name in columns if any(r[name] not in (None, []) for r in rows)], rows)
        for state, step in _NEXT_STEPS.items():
            if any(row["state"] == state for row in rows):
                say(step)
    else:
        say("The ledger has no calls." if everything else "Nothing waits for a person.")
