"""Sends spans to one endpoint: splits what it refuses, and says what to try again and when.

The tracer's exporter and the collector's forwarding both use it, each with its own queue.
"""

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from lusser.telemetry.endpoints import Endpoint
from lusser.telemetry.transports import (
    RejectedError,
    RetryableError,
    ServerError,
    TooLargeError,
    Transport,
)

T = TypeVar("T")

_MAX_BYTES = 3 * 2**20  # gRPC servers accept 4 MiB by default.
_FIRST_RETRY = 0.25
_LONGEST_RETRY = 15.0
_LONGEST_RETRY_AFTER = 300.0
_FAILURES_IN_A_ROW = 4  # of single spans, after which the endpoint counts as down
_MOST_FAILURES = 8  # of one span while the endpoint works, after which the span is dropped


class Delivery(Generic[T]):
    """An item is a span, or several spans that `split` can take apart.

    `on_drop` is told the reason and the item that was given up. If the endpoint rejected only
    a part of a request, it is told the number of spans in place of an item.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        encode: Callable[[Sequence[T]], bytes],
        on_drop: Callable[[str, T | int], None],
        split: Callable[[T], list[T]] = lambda item: [item],
    ) -> None:
        self.failure: RetryableError | None = None  # why the latest `send` left items unsent
        self.is_down = False  # whether that `send` stopped before it had tried every item
        self.accepted = 0  # requests
        self._endpoint, self._connect = endpoint, _connector(endpoint)
        self._encode, self._on_drop, self._split = encode, on_drop, split
        self._transport: Transport | None = None
        self._backoff = _FIRST_RETRY
        # By a span's hash: the value of `accepted` when it first failed, and its counted failures.
        self._suspects: dict[int, tuple[int, int]] = {}
        self._unexplained = 0  # recent failures that were not counted against any span

    def send(self, items: Sequence[T]) -> list[T]:
        """Returns the items to try again later. Those that the endpoint failed on come last."""
        # Each group goes with the value of `accepted` when a request that held it first failed.
        groups: list[tuple[Sequence[T], int | None]] = [(items, None)] if items else []
        set_aside: list[T] = []
        self.failure, self.is_down = None, False
        self._unexplained = min(self._unexplained, 1)  # Each call may try a few more spans.
        while groups and not self.is_down:
            group, failed_at = groups.pop()
            if (error := self._try(group)) is None:
                continue
            if type(error) is RetryableError:
                groups.append((group, failed_at))
                self.failure, self.is_down = error, True
                continue
            if failed_at is None and isinstance(error, ServerError):
                failed_at = self.accepted
            parts = group if len(group) > 1 else self._split(group[0])
            if half := len(parts) // 2:  # Halving finds a bad span, so that it costs no other.
                groups += [(parts[half:], failed_at), (parts[:half], failed_at)]
            elif isinstance(error, RejectedError):
                self._on_drop(f"the endpoint refused them ({error})", group[0])
            elif self._has_failed_too_often(group[0], failed_at or 0):
                reason = f"the endpoint always failed on them, and took others ({error})"
                self._on_drop(reason, group[0])
            else:
                set_aside.append(group[0])
                self.failure, self.is_down = error, self._unexplained >= _FAILURES_IN_A_ROW
        return [*(item for group, _ in reversed(groups) for item in group), *set_aside]

    def retry_delay(self, failure: Exception) -> float:
        """Seconds to wait before the next `send`. They double until `reset` is called."""
        seconds = min(self._backoff, _LONGEST_RETRY)
        self._backoff = 2 * seconds
        asked = failure.retry_after if isinstance(failure, RetryableError) else 0
        return max(seconds, min(asked, _LONGEST_RETRY_AFTER))

    def reset(self) -> None:
        """Forget past failures. The caller says so when nothing is left to try again."""
        self._backoff = _FIRST_RETRY
        self._suspects.clear()

    def close(self) -> None:
        if transport := self._transport:
            self._transport = None
            transport.close()

    def _try(self, group: Sequence[T]) -> RejectedError | RetryableError | None:
        request = self._encode(group)
        if len(request) > _MAX_BYTES and len(group) > 1:
            return TooLargeError()
        try:
            rejected = self._post(request)
        except TooLargeError as error:
            return error
        except RejectedError as error:
            return self._check_rejection(error)
        except RetryableError as error:
            return error
        self.accepted, self._unexplained = self.accepted + 1, 0
        if rejected > 0:
            self._on_drop("the endpoint rejected part of a request", rejected)
        return None

    def _post(self, request: bytes) -> int:
        try:
            self._transport = self._transport or self._connect(self._endpoint)
            return self._transport.send(request)
        except OSError as error:
            raise RetryableError("a TLS file cannot be read") from error
        except RetryableError as error:
            if not isinstance(error, ServerError):
                self.close()  # A gRPC channel would wait out a backoff of its own.
            raise

    def _check_rejection(self, error: RejectedError) -> RejectedError | RetryableError:
        """A wrong port may reject even an empty request, and then no span is at fault."""
        try:
            self._post(self._encode([]))
        except RejectedError:
            return ServerError(f"{error} for any request")
        except RetryableError as failure:
            return failure
        return error

    def _has_failed_too_often(self, item: T, failed_at: int) -> bool:
        """Counts a failure only if the endpoint has accepted other spans since this one's first.

        An endpoint that fails on everything is down, and its spans must wait.
        """
        key = hash(self._encode([item]))
        failed_at, failures = self._suspects.pop(key, (failed_at, 0))
        if self.accepted > failed_at and not self._unexplained:
            failures += 1
        else:
            self._unexplained += 1
        if failures < _MOST_FAILURES:
            self._suspects[key] = failed_at, failures
        return failures >= _MOST_FAILURES


def _connector(endpoint: Endpoint) -> Callable[[Endpoint], Transport]:
    """Imports only the protocol in use. The caller imports it, so no background thread has to."""
    if endpoint.grpc:
        from lusser.telemetry.transports.over_grpc import connect
    else:
        from lusser.telemetry.transports.over_http import connect
    return connect
