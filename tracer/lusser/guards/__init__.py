"""The rules that stand between a model's proposal and a tool, in the order that they apply.

A guard answers None to let the call through, or the outcome that ends it. One that raises
refuses the call.
"""

from collections.abc import Awaitable, Callable
from operator import attrgetter
from typing import NamedTuple

from lusser.context.call import Call
from lusser.context.outcomes import Outcome
from lusser.guards import (
    approval,
    budget,
    deadline,
    evidence,
    idempotency,
    lookup,
    loop,
    permission,
    resumption,
    validation,
)


class Check(NamedTuple):
    name: str
    check: Callable[[Call], Awaitable[Outcome | None]]
    applies: Callable[[Call], object] | None = None


def _uses_ledger(call: Call) -> bool:
    return call.tool._uses_ledger or call.proposal.pinned is not None


def _may_claim(call: Call) -> bool:
    return call.tool._once or call.approval_id is not None


SCREENING = [
    Check("lookup", lookup.check),
    Check("validation", validation.check),
    Check("resumption", resumption.check, _uses_ledger),
    Check("evidence", evidence.check, attrgetter("run.evidence")),
    Check("permission", permission.check),
    Check("budget", budget.check),
    Check("loop", loop.check),
    Check("deadline", deadline.check),
    Check("idempotency", idempotency.check, _uses_ledger),
    Check("approval", approval.check, _uses_ledger),
]
GUARDS = [
    *SCREENING,
    # These are checked again, as things may have changed during the wait for approval.
    Check("validation", validation.check_again, _may_claim),
    Check("permission", permission.check, _may_claim),
    Check("deadline", deadline.check_again, _may_claim),
    Check("claim", idempotency.claim, _may_claim),
]
