"""Delivers one endpoint's spans from its outbox, on a thread of its own."""

import logging
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from lusser.fingerprints import fingerprint
from lusser.telemetry.disk_queue import count_spans
from lusser.telemetry.endpoints import Endpoint, otlp_setting
from lusser.telemetry.spool import Outbox
from lusser.telemetry.transports import (
    RejectedError,
    RetryableError,
    ServerError,
    TooLargeError,
    Transport,
    connector,
)

_FIRST_RETRY = 0.25
_LONGEST_RETRY = 15.0
_LONGEST_RETRY_AFTER = 300.0
_IDLE_CHECK = 5.0  # other processes may have left spans behind
_EXIT_SILENCE = 3.0
_MAX_IN_MEMORY = 32 * 2**20
_CHOKES_IN_A_ROW = 3  # after which the endpoint is taken to be down
_MOST_STRIKES = 10

_log = logging.getLogger("lusser")


class Exporter:
    def __init__(self, home: Path, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._connect = connector(endpoint)
        # A vendor's headers choose the account, and one account's spans must not go to another.
        headers = otlp_setting("HEADERS") if endpoint.standard else ""
        self._outbox = Outbox(home, endpoint.label, headers and fingerprint(headers, home))
        self._retired = False
        self.reset()

    def reset(self) -> None:
        """Start with no thread and no connection, as the child of a fork must."""
        self._changed = threading.Condition()
        self._running = False
        self._transport: Transport | None = None
        self._in_memory: deque[bytes] = deque()
        self._queued = self._delivered = self._answers = 0
        self._failing = self._slow = self._hurry = False
        self._choked: ServerError | None = None  # the latest, in this pass over the queue
        self._chokes_in_a_row = 0
        self._strikes: dict[int, tuple[int, int]] = {}  # by payload: how many, and `_answers` then

    def append(self, payload: bytes) -> None:
        self._queue(payload)
        self.wake()

    def _queue(self, payload: bytes) -> None:
        try:
            self._outbox.append(payload)
        except OSError:  # a container's disk is often read-only, and its endpoint still works
            with self._changed:
                if sum(map(len, self._in_memory)) > _MAX_IN_MEMORY:
                    raise
                self._in_memory.append(payload)

    def wake(self) -> None:
        with self._changed:
            self._queued += 1
            self._changed.notify_all()
            if not self._running:
                # An interpreter that is exiting may refuse new threads. The outbox keeps the spans.
                with suppress(RuntimeError):
                    threading.Thread(target=self._run, name="lusser-sender", daemon=True).start()
                    self._running = True

    def wait(self, deadline: float) -> None:
        """Wait for delivery, but never for an endpoint that is known to be down or behind."""
        with self._changed:
            self._slow = self._slow or not self._settled(deadline - time.monotonic())

    def finish(self, deadline: float) -> None:
        """Try once more, for as long as the endpoint keeps taking spans."""
        with self._changed:
            self._hurry, self._failing = True, False
            self._changed.notify_all()
            answers = self._answers
            while not self._settled(min(_EXIT_SILENCE, deadline - time.monotonic())):
                if answers == self._answers or time.monotonic() >= deadline:
                    self._report(TimeoutError("it was too slow"))
                    return
                answers = self._answers

    def retire(self) -> None:
        """Settings have changed: deliver what can be delivered now, and then stop."""
        with self._changed:
            self._retired = True
            self._changed.notify_all()

    def _settled(self, timeout: float) -> bool:
        target = self._queued
        return self._changed.wait_for(
            lambda: self._delivered >= target or self._failing or not self._running, timeout
        )

    def _run(self) -> None:
        retry = _FIRST_RETRY
        while True:
            with self._changed:
                target, self._hurry = self._queued, False
            failure = self._deliver()
            with self._changed:
                self._changed.notify_all()
                if failure is None:
                    retry, self._failing, self._delivered = _FIRST_RETRY, False, target
                    self._slow = self._slow and target < self._queued
                    self._changed.wait_for(
                        lambda: self._queued > self._delivered or self._retired, _IDLE_CHECK
                    )
                else:
                    if retry == _FIRST_RETRY:
                        self._report(failure)
                    self._failing, self._hurry = True, False
                    asked = min(getattr(failure, "retry_after", 0), _LONGEST_RETRY_AFTER)
                    self._changed.wait_for(lambda: self._hurry or self._retired, max(retry, asked))
                    retry = min(retry * 2, _LONGEST_RETRY)
                if self._retired and (failure or self._delivered == self._queued):
                    self._disconnect()
                    self._running = False
                    self._changed.notify_all()
                    return

    def _deliver(self) -> Exception | None:
        self._choked, self._chokes_in_a_row = None, 0
        try:
            self._transport = self._transport or self._connect(self._endpoint)
            for _ in range(len(self._in_memory)):
                self._send_or_put_back([self._in_memory[0]])
                with self._changed:
                    self._in_memory.popleft()
            self._outbox.drain(self._send_or_put_back)
        except Exception as error:
            self._disconnect()  # gRPC would otherwise sit out a backoff of its own
            return error
        if not self._choked:
            self._strikes.clear()
        return self._choked

    def _send_or_put_back(self, payloads: list[bytes]) -> None:
        """What the endpoint chokes on goes to the back of the queue, so that it blocks no other."""
        if self._choked and self._chokes_in_a_row >= _CHOKES_IN_A_ROW:
            raise self._choked
        if len(payloads) > 1:
            with suppress(ServerError):
                self._send(payloads)
                return
        untried, again = deque(payloads), []
        while untried and self._chokes_in_a_row < _CHOKES_IN_A_ROW:
            try:
                self._send([payload := untried.popleft()])
            except ServerError as choked:
                self._choked, self._chokes_in_a_row = choked, self._chokes_in_a_row + 1
                if self._strike(payload) < _MOST_STRIKES:
                    again.append(payload)
                else:
                    reason = f"the endpoint always failed on them, and took others ({choked})"
                    self._outbox.note_drop(reason, count_spans([payload]), len(payload))
        for payload in [*untried, *again]:
            self._queue(payload)

    def _strike(self, payload: bytes) -> int:
        """A failure counts against a payload only if another has been taken since its last."""
        strikes, answers = self._strikes.get(hash(payload), (0, -1))
        strikes += answers != self._answers
        self._strikes[hash(payload)] = strikes, self._answers
        return strikes

    def _send(self, payloads: list[bytes]) -> None:
        """Splits what is refused, so that one bad request costs no other."""
        assert self._transport
        request = b"".join(payloads)  # protobuf messages merge when joined
        try:
            rejected = self._transport.send(request)
        except RejectedError as refusal:
            parts = _each_span(request) if isinstance(refusal, TooLargeError) else payloads
            if len(parts) > 1:
                self._send(parts[: len(parts) // 2])
                self._send(parts[len(parts) // 2 :])
            else:
                reason = f"the endpoint refused them ({refusal})"
                self._outbox.note_drop(reason, count_spans(payloads), len(request))
        else:
            self._answers, self._chokes_in_a_row = self._answers + 1, 0
            if rejected > 0:
                self._outbox.note_drop("the endpoint rejected part of a request", rejected, 0)

    def _disconnect(self) -> None:
        if transport := self._transport:
            self._transport = None
            transport.close()

    def _report(self, failure: Exception) -> None:
        _log.warning(
            "%s did not take spans (%s). They wait in %s; check the address and its token.",
            self._endpoint.label,
            # Other messages may quote a header.
            failure if isinstance(failure, RetryableError | OSError) else type(failure).__name__,
            "memory" if self._in_memory else self._outbox.folder,
        )


def _each_span(request: bytes) -> list[bytes]:
    singles = []
    for group in TracesData.FromString(request).resource_spans:
        for scoped in group.scope_spans:
            for span in scoped.spans:
                single = TracesData()
                outer = single.resource_spans.add(resource=group.resource)
                outer.scope_spans.add(scope=scoped.scope, spans=[span])
                singles.append(single.SerializeToString())
    return singles
