"""Sends one endpoint's spans from its outbox, on a thread of its own."""

import logging
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

from lusser.telemetry.delivery import Delivery
from lusser.telemetry.encoding import count_spans, split_request
from lusser.telemetry.endpoints import Endpoint
from lusser.telemetry.spool import Outbox
from lusser.telemetry.transports import RetryableError, ServerError
from lusser.util.fingerprints import fingerprint

_IDLE_CHECK = 5.0  # seconds between looks for spans that other processes left in the outbox
_EXIT_SILENCE = 3.0
_MAX_IN_MEMORY = 32 * 2**20

_log = logging.getLogger("lusser")


class Exporter:
    def __init__(self, home: Path, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        # Each account has its own outbox, so that its spans never go to another.
        account = endpoint.account and fingerprint(endpoint.account, home)
        self._outbox = Outbox(home, endpoint.label, account)
        self._retired = False
        self.reset()

    def reset(self) -> None:
        """Start with no thread and no connection, as the child of a fork must."""
        self._changed = threading.Condition()
        self._running = False
        # Joined protobuf messages are one valid message, so payloads need no decoding.
        self._delivery = Delivery[bytes](self._endpoint, b"".join, self._note_drop, split_request)
        self._in_memory: deque[bytes] = deque()
        self._queued = self._delivered = 0  # calls of `wake`, and those that have been served
        self._failing = self._slow = self._retry_now = False
        self._failure: Exception | None = None  # the latest in this pass over the outbox

    def append(self, payload: bytes) -> None:
        self._queue(payload)
        self.wake()

    def wake(self) -> None:
        with self._changed:
            self._queued += 1
            self._changed.notify_all()
            if not self._running:
                # An interpreter that is exiting may refuse new threads. The outbox keeps the spans.
                with suppress(RuntimeError):
                    threading.Thread(target=self._run, name="lusser-exporter", daemon=True).start()
                    self._running = True

    def wait(self, deadline: float) -> None:
        """Wait for delivery, but never for an endpoint that is known to be down or behind."""
        with self._changed:
            self._slow = self._slow or not self._wait_for_pass(deadline - time.monotonic())

    def finish(self, deadline: float) -> None:
        """Try once more, for as long as the endpoint keeps accepting spans."""
        with self._changed:
            self._retry_now, self._failing = True, False
            self._changed.notify_all()
            accepted = self._delivery.accepted
            while not self._wait_for_pass(min(_EXIT_SILENCE, deadline - time.monotonic())):
                if accepted == self._delivery.accepted or time.monotonic() >= deadline:
                    self._report(TimeoutError("it was too slow"))
                    return
                accepted = self._delivery.accepted

    def retire(self) -> None:
        """The settings have changed: deliver what can be delivered now, and then stop."""
        with self._changed:
            self._retired = True
            self._changed.notify_all()

    def _queue(self, payload: bytes) -> None:
        try:
            self._outbox.append(payload)
        except OSError:  # A container's disk is often read-only while its endpoint works.
            with self._changed:
                if sum(map(len, self._in_memory)) > _MAX_IN_MEMORY:
                    raise
                self._in_memory.append(payload)

    def _wait_for_pass(self, timeout: float) -> bool:
        """Whether all that is queued was delivered, or delivery failed, within the timeout."""
        target = self._queued
        return self._changed.wait_for(
            lambda: self._delivered >= target or self._failing or not self._running, timeout
        )

    def _run(self) -> None:
        reported = False
        while True:
            with self._changed:
                target, self._retry_now = self._queued, False
            failure = self._deliver()
            with self._changed:
                self._changed.notify_all()
                if failure is None:
                    self._delivery.reset()
                    reported, self._failing, self._delivered = False, False, target
                    self._slow = self._slow and target < self._queued
                    self._changed.wait_for(
                        lambda: self._queued > self._delivered or self._retired, _IDLE_CHECK
                    )
                else:
                    if not reported:
                        self._report(failure)
                    reported, self._failing, self._retry_now = True, True, False
                    delay = self._delivery.retry_delay(failure)
                    self._changed.wait_for(lambda: self._retry_now or self._retired, delay)
                if self._retired and (failure or self._delivered == self._queued):
                    self._delivery.close()
                    self._running = False
                    self._changed.notify_all()
                    return

    def _deliver(self) -> Exception | None:
        """One pass over all that is queued. Returns why some of it is left, if any is."""
        self._failure = None
        try:
            for _ in range(len(self._in_memory)):
                self._send([self._in_memory[0]])
                with self._changed:
                    self._in_memory.popleft()
            self._outbox.drain(self._send)
        except Exception as error:
            return error
        return self._failure

    def _send(self, payloads: list[bytes]) -> None:
        """Raises to keep the payloads at the front of the queue. Unsent ones go to its back."""
        if self._failure and self._delivery.is_down:
            raise self._failure
        unsent = self._delivery.send(payloads)
        if failure := self._delivery.failure:
            self._failure = failure
            if unsent == payloads and not isinstance(failure, ServerError):
                raise failure
        for payload in unsent:
            self._queue(payload)

    def _note_drop(self, reason: str, dropped: bytes | int) -> None:
        if isinstance(dropped, int):
            self._outbox.note_drop(reason, dropped, 0)
        else:
            self._outbox.note_drop(reason, count_spans([dropped]), len(dropped))

    def _report(self, failure: Exception) -> None:
        _log.warning(
            "%s did not take spans (%s). They wait in %s; check the address and its token.",
            self._endpoint.label,
            # The messages of other exceptions may quote a header.
            failure if isinstance(failure, RetryableError | OSError) else type(failure).__name__,
            "memory" if self._in_memory else self._outbox.folder,
        )
