"""Sends requests that are already encoded, over HTTP or gRPC, and sorts the answers.

OpenTelemetry's own exporters cannot do this: they take only live spans, retry by themselves, and
do not say why a request failed.
"""

from collections.abc import Callable
from typing import NamedTuple


class RetryableError(Exception):
    """The same request may succeed later, perhaps after someone corrects a token or an address."""

    def __init__(self, reason: str, retry_after: float = 0) -> None:
        super().__init__(reason)
        self.retry_after = retry_after  # seconds that the endpoint asked for


class ServerError(RetryableError):
    """The endpoint failed on a request. The cause may be in the endpoint or in that request."""


class RejectedError(Exception):
    """The endpoint calls the request invalid, so sending it again cannot succeed."""


class TooLargeError(RejectedError):
    """The request is too large, and its parts may succeed."""


class Transport(NamedTuple):
    send: Callable[[bytes], int]
    """Returns how many spans the endpoint rejected while it accepted the rest."""
    close: Callable[[], None]
