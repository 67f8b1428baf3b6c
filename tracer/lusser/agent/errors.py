"""Why a model gave no usable answer, and whether asking again may help."""

from contextlib import suppress

from lusser.errors import LusserError

# For each kind of error: whether a retry may help, and the advice for the user.
_KINDS = {
    "rate_limit": (True, "Send fewer requests, or try later."),
    "unavailable": (True, "Try later."),
    "timeout": (True, "Try later, or give the client more time."),
    "connection": (True, "Check the client's address, and the network."),
    "empty": (True, "Check the model's name and options."),
    "cut_off": (True, "Allow the model more output tokens."),
    "quota": (False, "Check the account's credit."),
    "authentication": (False, "Check the client's key."),
    "context_length": (False, "Give it less history, or have tools return less."),
    "refused": (False, "Change the request."),
    "bad_request": (False, "Check the model's name and options."),
    "unexpected": (False, "Check the client, or the model's function."),
}
_NO_CREDIT = ("insufficient_quota", "credit balance")
_BROKEN = ("Connect", "NetworkError", "RemoteProtocolError")
_TOO_LONG = ("context_length", "context length", "context size", "context window", "is too long")


class ModelError(LusserError):
    """A model gave no usable answer. `kind` says why, and `run_id` names the run.

    These kinds are retried first: "rate_limit", "unavailable", "timeout", "connection", "empty" and
    "cut_off". There are up to 5 attempts, within the budget's `max_retries` and deadline. The wait
    starts at 0.5 to 1 s. `Retry-After` is obeyed up to 60 s, and a longer one ends the attempts.

    These are not retried: "quota", "authentication", "context_length", "refused", "bad_request" and
    "unexpected".

    Anthropic's models have two more cases. After an empty `end_turn` the agent says "Please
    continue." once, and a second empty reply is "empty". A `pause_turn` is sent back up to 10
    times, and is then "cut_off". Neither error is retried.
    """

    def __init__(self, kind: str, detail: str = "") -> None:
        super().__init__(kind, detail)
        self.kind = kind
        self.run_id: str | None = None
        self._retryable, self._advice = _KINDS.get(kind, (False, ""))

    def __str__(self) -> str:
        detail = self.args[1] and f": {' '.join(self.args[1].split())}"
        return f"The model gave no usable answer ({self.kind}{detail}). {self._advice}"


def permanent_error(kind: str, detail: str, advice: str) -> ModelError:
    """An error that is not retried, even if its kind usually is."""
    error = ModelError(kind, detail)
    error._retryable, error._advice = False, advice
    return error


def classify(error: Exception, said: str) -> str:
    """By HTTP status and class name, which serve every client without importing any."""
    response = getattr(error, "response", None)
    status = getattr(error, "status_code", None) or getattr(response, "status_code", None)
    if not isinstance(status, int):
        family = " ".join(kind.__name__ for kind in type(error).__mro__)
        if "Timeout" in family:
            return "timeout"
        return "connection" if any(sign in family for sign in _BROKEN) else "unexpected"
    said = f"{getattr(error, 'code', '')} {said}".lower()
    rules = {
        "timeout": status in (408, 504),
        "unavailable": status >= 500 or status in (200, 409),  # 200: a stream broke off
        "quota": status == 402 or any(sign in said for sign in _NO_CREDIT),
        "rate_limit": status == 429,
        "authentication": status in (401, 403),
        "context_length": status == 413 or any(sign in said for sign in _TOO_LONG),
    }
    return next((kind for kind, applies in rules.items() if applies), "bad_request")


def retry_after(error: BaseException | None) -> float:
    """The seconds in the server's Retry-After header, or 0."""
    headers = getattr(getattr(error, "response", None), "headers", {})
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, TypeError, ValueError):
            return float(headers[name]) * unit
    return 0
