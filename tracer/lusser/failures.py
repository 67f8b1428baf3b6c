"""The exceptions that end a call or a whole run."""

from lusser.errors import LusserError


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
