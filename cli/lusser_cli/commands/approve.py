from lusser import Approvals
from lusser_cli.deciding import By, Id, Ledger, Reason, Roles, decider, describe, how_to_resume
from lusser_cli.output import say


def command(
    id: Id, by: By = None, roles: Roles = None, reason: Reason = None, ledger: Ledger = None
) -> None:
    """Approve a waiting call. It runs when the application resumes it."""
    approval = Approvals(ledger).approve(id, by=decider(by, roles), reason=reason)
    say(f"Approved {describe(approval)}.")
    say(f"It runs when the application {how_to_resume(approval, ledger)}.")
