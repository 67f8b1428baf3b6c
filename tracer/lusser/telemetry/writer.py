"""Writes finished spans to disk: within half a second, and at once when a run is left.

Leaving a run also waits up to 2 s for a healthy endpoint to take its spans. A slow endpoint makes
one run wait, and later runs do not wait until it has caught up. At exit, sending goes on for up to
30 s, but stops after 3 s without an answer.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor

from lusser.telemetry.encoding import count_spans, encode
from lusser.telemetry.exporter import Exporter
from lusser.telemetry.spool import Spool

_INTERVAL = 0.5
_MAX_PENDING = 4096  # With more spans waiting, the agent's thread writes them, so none is dropped.
_FLUSH_WAIT = 2.0
_EXIT_WAIT = 30.0
# Runs may wait on endpoints for this share of the time, plus a reserve for short-lived programs.
_WAIT_SHARE = 0.05
_WAIT_RESERVE = 3.0
_WARN_EVERY = 60.0

_log = logging.getLogger("lusser")


class DiskSpanProcessor(SpanProcessor):
    def __init__(self, destinations: Sequence[Spool | Exporter]) -> None:
        self._destinations = destinations
        self._exporters = [each for each in destinations if isinstance(each, Exporter)]
        self.reset()
        for exporter in self._exporters:
            exporter.wake()  # An earlier process may have left spans to send.

    def reset(self) -> None:
        """Start empty. After a fork, the parent writes the spans that were pending."""
        self._pending: deque[ReadableSpan] = deque()
        self._writing = threading.RLock()  # a signal handler or a finaliser may end a run
        self._writer_alive = threading.Lock()
        self._wait_allowance, self._allowance_at = _WAIT_RESERVE, time.monotonic()
        self._lost, self._next_warning = 0, 0.0
        for exporter in self._exporters:
            exporter.reset()

    def on_end(self, span: ReadableSpan) -> None:
        self._pending.append(span)
        if len(self._pending) > _MAX_PENDING:
            self._write()
        elif self._writer_alive.acquire(blocking=False):
            try:
                threading.Thread(target=self._keep_writing, name="lusser", daemon=True).start()
            except RuntimeError:  # the interpreter is exiting, or out of threads
                self._writer_alive.release()
                self._write()

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        """Put every finished span on disk, and give healthy endpoints a moment to take them."""
        written = self._write()
        if self._exporters:
            start = time.monotonic()
            earned = (start - self._allowance_at) * _WAIT_SHARE
            allowance = min(self._wait_allowance + earned, _WAIT_RESERVE)
            if allowance > 0:
                for exporter in self._exporters:
                    exporter.wait(start + min(_FLUSH_WAIT, timeout_millis / 1000))
            self._allowance_at = time.monotonic()
            self._wait_allowance = allowance - (self._allowance_at - start)
        return written

    def finish(self) -> None:
        """At exit, write and send all spans: a container's disk may not outlive the process."""
        self._next_warning = 0.0
        self._write()
        deadline = time.monotonic() + _EXIT_WAIT
        for exporter in self._exporters:
            exporter.finish(deadline)

    def retire(self) -> None:
        for exporter in self._exporters:
            exporter.retire()

    def _keep_writing(self) -> None:
        while True:
            time.sleep(_INTERVAL)
            self._write()
            self._writer_alive.release()
            if not (self._pending and self._writer_alive.acquire(blocking=False)):
                return

    def _write(self) -> bool:
        with self._writing:
            spans: list[ReadableSpan] = []
            with suppress(IndexError):
                for _ in range(len(self._pending)):
                    spans.append(self._pending.popleft())
            try:
                stored = [self._store(payload) for payload in encode(spans)] if spans else []
                return all(stored)
            except Exception as error:
                self._report(len(spans), error)
                return False
            except BaseException:  # After Ctrl-C, the write at exit stores these spans.
                self._pending.extendleft(reversed(spans))
                raise

    def _store(self, payload: bytes) -> bool:
        stored = True
        for destination in self._destinations:
            try:
                destination.append(payload)
            except OSError as error:
                self._report(count_spans([payload]) or 0, error)
                stored = False
        return stored

    def _report(self, spans: int, error: Exception) -> None:
        self._lost += spans
        if time.monotonic() >= self._next_warning:
            self._next_warning = time.monotonic() + _WARN_EVERY
            _log.warning(
                "Dropped %d spans so far, which could not be written (%s). "
                "Set LUSSER_HOME to a folder that is writable and has room.",
                self._lost,
                error,
            )
