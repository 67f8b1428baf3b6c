"""What came of a call."""

from dataclasses import dataclass, field
from typing import Any, Literal

from lusser.rules.failure_kinds import FailureKind

Status = Literal["ok", "failed", "waiting"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Step:
    """One tool call. `observation` is what to send back to the model, whatever the status.

    Attributes:
        step: The call's place in the run, from 1.
        value: The tool's result, which is never redacted.
        failure: The kind of failure, or None.
        retryable: Whether the same call might work later.
        confidence: A number from 0 to 1, or None, which never counts as low.
        flags: Any of "low_confidence", "failed_step", "loop" and "wrong_tool".
        attempts: How many times the tool ran.
        replayed: Whether the result is a stored one, and nothing ran.
        fallback: Whether the result came from the tool's fallback.
        approval_id: The request to approve, or the unknown outcome to settle.
    """

    run_id: str
    step: int
    tool: str
    status: Status
    value: Any = field(repr=False)
    failure: FailureKind | None
    observation: str = field(repr=False)
    retryable: bool
    confidence: float | None
    low_confidence: bool
    flags: list[str]
    attempts: int
    replayed: bool
    fallback: bool
    approval_id: str | None
    call_id: str | None
    latency_ms: float | None
    signals: list[str] = field(default_factory=list)
    """What lowered a confidence that came from "evidence"."""

    @property
    def ok(self) -> bool:
        return self.status == "ok"
