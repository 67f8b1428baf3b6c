"""The ways in which a step can fail."""

from typing import Literal, get_args

FailureKind = Literal[
    "unknown_tool",
    "invalid_arguments",
    "permission_denied",
    "approval_rejected",
    "approval_expired",
    "idempotency_conflict",
    "budget_exceeded",
    "loop",
    "timeout",
    "outcome_unknown",
    "tool_error",
    "internal_error",
]
FAILURE_KINDS: tuple[FailureKind, ...] = get_args(FailureKind)
