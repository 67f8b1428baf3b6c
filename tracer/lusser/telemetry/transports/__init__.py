"""Sends requests that are already encoded, through OpenTelemetry's OTLP exporters.

An exporter brings the standard settings: headers, TLS, compression and timeout. But it takes only
live spans, retries on its own, and reports only success or failure, so each transport here gives
it the bytes and reads the answer itself.
"""

from collections.abc import Callable
from typing import NamedTuple

from lusser.telemetry.endpoints import Endpoint


class RetryableError(Exception):
    """The same request may succeed later, if only once a token or an address is put right."""

    def __init__(self, reason: str, retry_after: float = 0) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


class ServerError(RetryableError):
    """The endpoint broke, and the fault may be its own or this request's."""


class RejectedError(Exception):
    """This request will never succeed."""


class TooLargeError(RejectedError):
    """Smaller requests may."""


class Transport(NamedTuple):
    send: Callable[[bytes], int]
    """Returns how many spans the endpoint rejected while it took the rest."""
    close: Callable[[], None]


def connector(endpoint: Endpoint) -> Callable[[Endpoint], Transport]:
    """Imports only the protocol in use, and does so now, in the caller's thread.

    A process that forked while another thread was importing could never finish that import.
    """
    if endpoint.grpc:
        from lusser.telemetry.transports.over_grpc import connect
    else:
        from lusser.telemetry.transports.over_http import connect
    return connect
