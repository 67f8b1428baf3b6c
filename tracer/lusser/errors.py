"""The errors and warnings that Lusser raises, and those that end a call or a run."""

import math
from numbers import Real
from typing import Any


class LusserError(Exception):
    """An error whose message is one line that names the cause and the next step."""


class UsageError(LusserError, ValueError):
    """A mistake in the program that uses Lusser, as opposed to one that a model made."""


class ToolDesignWarning(UserWarning):
    """A tool works, but a model is likely to misuse it."""


class ToolFailure(Exception):
    """What a tool raises for an expected failure. It promises that the call had no effect.

    The model is shown the message, redacted. `retryable` says that trying again may help.
    """

    def __init__(self, message: str, *, retryable: bool = False) -> None:
        super().__init__(message)
        self.message = message
        self.retryable = retryable


class RunStopped(LusserError):
    """The run takes no more calls. `reason` names the limit that it reached, or is "finished"."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason

    def __str__(self) -> str:
        return f"The run has ended ({self.reason}) and takes no new calls. Start another run."


class DeadlineExceeded(TimeoutError):
    """A tool's time is up."""


class Paused(Exception):
    """From an adapter's handler: the tool paused its framework, perhaps after its effect.

    `restarts` is False only where the framework resumes the tool at the place where it paused.
    """

    def __init__(self, *, restarts: bool = True) -> None:
        super().__init__(
            "The tool paused its framework after it had started. "
            "Ask before the tool starts, with needs_approval or in a tool of its own."
        )
        self.restarts = restarts


def checked_number(name: str, value: Any, *, most: float = math.inf) -> float | None:
    """`value` as a float, if it is None or a finite number from 0 to `most`."""
    if value is None:
        return None
    is_number = type(value) is float or (isinstance(value, Real) and not isinstance(value, bool))
    if is_number and 0 <= value <= most and value != math.inf:
        return float(value)
    span = "of 0 or more" if most == math.inf else f"from 0 to {most:g}"
    raise UsageError(f"{name} is {value!r:.40}. Give a number {span}, or None.")
