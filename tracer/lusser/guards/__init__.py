"""The rules that stand between a model's proposal and a tool, in the order that they apply.

A guard answers None to let the call through, or the outcome that ends it. One that raises
refuses the call.
"""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from lusser.context.call import Call
from lusser.context.outcomes import Outcome
from lusser.guards import (
    approval,
    budget,
    deadline,
    idempotency,
    lookup,
    loop,
    permission,
    resumption,
    validation,
)


class Guard(NamedTuple):
    name: str
    check: Callable[[Call], Awaitable[Outcome | None]]
    applies: Callable[[Call], object] | None = None


def _uses_ledger(call: Call) -> bool:
    return call.tool._uses_ledger or call.pinned is not None


def _may_claim(call: Call) -> bool:
    return call.tool._once or call.approval_id is not None


SCREENING = [
    Guard("lookup", lookup.check),
    Guard("validation", validation.check),
    Guard("resumption", resumption.check, _uses_ledger),
    Guard("permission", permission.check),
    Guard("budget", budget.check),
    Guard("loop", loop.check),
    Guard("deadline", deadline.check),
    Guard("idempotency", idempotency.check, _uses_ledger),
    Guard("approval", approval.check, _uses_ledger),
]
GUARDS = [
    *SCREENING,
    # The world may have changed while a person, or another process, took its time.
    Guard("validation", validation.check_again, _may_claim),
    Guard("permission", permission.check, _may_claim),
    Guard("deadline", deadline.check_again, _may_claim),
    Guard("claim", idempotency.claim, _may_claim),
]
