from lusser import Approvals
from lusser_cli.deciding import By, Id, Ledger, Reason, Roles, decider, describe, how_to_resume
from lusser_cli.output import say


def command(
    id: Id, by: By = None, roles: Roles = None, reason: Reason = None, ledger: Ledger = None
) -> None:
    """Reject a waiting call. The model is told the reason."""
    approval = Approvals(ledger).reject(id, by=decider(by, roles), reason=reason)
    say(f"Rejected {describe(approval)}.")
    say(f"The model is told when the application {how_to_resume(approval, ledger)}.")
