"""How a guard or a tool ended a call, and what the model is told of it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lusser.arguments.schemas import Fault
from lusser.errors import ToolFailure
from lusser.redaction import Redactor
from lusser.redaction.truncation import cut_text
from lusser.rules.failure_kinds import FAILURE_KINDS, FailureKind
from lusser.steps import Status
from lusser.util.binary import without_binary
from lusser.util.values import to_text

MOST_FAULTS = 50
LONGEST_MESSAGE = 2000
CUT_OFF = "Your reply was cut off, so nothing ran. Call again, with fewer or shorter calls."
UNEXPECTED = "The tool failed unexpectedly. The details were recorded for an engineer."
_REPLAYED = "This call was already made, and nothing was done again. Its result was: "
_FALLBACK = "The tool failed, so this is a fallback result: "


@dataclass(slots=True)
class Outcome:
    """How a guard or a tool ended a call."""

    status: Status
    value: Any = None
    failure: FailureKind | None = None
    message: str = ""  # for the model, once it is redacted
    retryable: bool = False
    faults: Sequence[Fault] = ()
    error: BaseException | None = None  # recorded on the span, never shown to the model
    replayed: bool = False
    fallback: bool = False
    stop: str | None = None  # why the whole run ends here

    @property
    def decision(self) -> str:
        return self.stop or self.failure or ("replayed" if self.replayed else self.status)


def failed(kind: FailureKind, message: str, **details: Any) -> Outcome:
    return Outcome("failed", failure=kind, message=message, **details)


def waiting(message: str) -> Outcome:
    return Outcome("waiting", message=message)


def outcome_of(result: Any, failure: str | BaseException | None) -> Outcome:
    """What a result or a failure means, where no rule of the tool says otherwise."""
    if isinstance(failure, ToolFailure):
        retryable = bool(failure.retryable)
        return failed("tool_error", str(failure.message), retryable=retryable, error=failure)
    if isinstance(failure, BaseException):
        timed_out = isinstance(failure, TimeoutError)
        return failed("timeout" if timed_out else "tool_error", UNEXPECTED, error=failure)
    if not failure:
        return Outcome("ok", result)
    for kind in FAILURE_KINDS:
        if failure == kind:
            return failed(kind, kind if result is None else to_text(result), value=result)
    return failed("tool_error", str(failure), value=result)


def show(outcome: Outcome) -> str:
    """A result reaches the model as it is, except that a note stands for any binary data."""
    notes = (_REPLAYED if outcome.replayed else "") + (_FALLBACK if outcome.fallback else "")
    return notes + without_binary(outcome.value)


def explain(outcome: Outcome, redactor: Redactor) -> str:
    """The observation for a call that failed or waits, redacted and cut to a limit."""
    message = cut_text(redactor.text(outcome.message), LONGEST_MESSAGE)
    if outcome.status == "waiting":
        return json.dumps({"status": "waiting", "message": message}, ensure_ascii=False)
    told = {"error": outcome.failure, "retryable": outcome.retryable, "message": message}
    if outcome.faults:
        told["faults"] = describe_faults(outcome.faults, redactor)  # type: ignore[assignment]
    return json.dumps(told, ensure_ascii=False)


def describe_faults(faults: Sequence[Fault], redactor: Redactor) -> list[str]:
    shown = [cut_text(redactor.text(str(fault)), LONGEST_MESSAGE) for fault in faults[:MOST_FAULTS]]
    more = len(faults) - len(shown)
    return [*shown, f"and {more} more"] if more else shown
