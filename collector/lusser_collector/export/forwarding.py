"""Forwarding all stored spans to other systems. The store is the queue, and ingest never waits.

A target's position is kept in `forwarding.json`, and moves only once the target has answered. A
target that is down is tried at least every 15 seconds, or when it says, up to 5 minutes. While
ingest never pauses, each target gets a twentieth of the time. A span that a target calls invalid or
too large, or keeps failing on while it accepts others, is counted as rejected and is not sent
again.
"""

import ipaddress
import logging
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from typing import Any

from lusser.errors import LusserError
from lusser_collector.analysis.words import counted
from lusser_collector.errors import BadInput
from lusser_collector.export.delivery import TargetQueue
from lusser_collector.export.outgoing import spans_for_viewers
from lusser_collector.export.targets import Target
from lusser_collector.store.positions import Positions
from lusser_collector.store.reading.pages import newest_batch, next_stop, pages_of_batches
from lusser_collector.store.store import Store

_POLL_SECONDS = 1.0
_STOP_SECONDS = 5.0
_INGESTS_SHARE = 19  # under load, forwarding pauses this many seconds per second of work

_log = logging.getLogger(__name__)


def check_targets(targets: Sequence[Target], listeners: Iterable[tuple[str, int]]) -> None:
    for label, count in Counter(target.label for target in targets).items():
        if count > 1:
            raise BadInput(f"--forward names {label} twice. Name it once.")
    for host, port in listeners:
        for target in targets:
            if target.port == port and _reaches(target, host):
                raise BadInput(
                    f"{target.label} is this collector, which cannot forward to itself. "
                    "Start the target first, or choose another --port and --grpc-port."
                )


def _reaches(target: Target, listening_on: str) -> bool:
    with suppress(OSError, UnicodeError):
        for family, *_, address in socket.getaddrinfo(target.host, 0, type=socket.SOCK_STREAM):
            found = ipaddress.ip_address(address[0])
            if address[0] == listening_on or found.is_unspecified:
                return True
            if ipaddress.ip_address(listening_on).is_unspecified:
                with suppress(OSError), socket.socket(family) as probe:
                    probe.bind(address)  # which works only for one of this machine's addresses
                    return True
    return False


@contextmanager
def forwarding(
    store: Store, targets: Sequence[Target], is_busy: Callable[[], bool]
) -> Iterator[None]:
    """A thread for each target, so that one that is down holds up no other."""
    positions, stop = Positions(store.home, [target.label for target in targets]), threading.Event()
    forwarders = [_Forwarder(target, positions, store, is_busy, stop) for target in targets]
    threads = [threading.Thread(target=one.run, daemon=True) for one in forwarders]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        deadline = time.monotonic() + _STOP_SECONDS
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))


class _Stopped(Exception):
    pass


class _Forwarder:
    def __init__(
        self,
        target: Target,
        positions: Positions,
        store: Store,
        is_busy: Callable[[], bool],
        stop: threading.Event,
    ) -> None:
        self._label = target.label
        self._advice = target.advice
        self._queue = TargetQueue(target, self._pause)
        # The last batch that was attempted. The saved position stays behind it while some of its
        # spans are set aside, so that a restart sends them again.
        self._attempted = positions[target.label].batch
        self._saved = 0, 0  # how many of the queue's sent and rejected spans the position counts
        self._positions = positions
        self._store = store
        self._is_busy = is_busy
        self._stop = stop

    def run(self) -> None:
        with closing(self._queue), suppress(_Stopped):
            while not self._stop.is_set():
                try:
                    self._catch_up()
                except _Stopped:
                    raise
                except Exception as error:  # The position has not moved, so no span is lost.
                    known = isinstance(error, LusserError | OSError)
                    _log.warning("Cannot forward to %s: %s", self._label, error, exc_info=not known)
                    with suppress(OSError):
                        self._update(error=str(error))
                self._stop.wait(_POLL_SECONDS)

    def _catch_up(self) -> None:
        # Only this query waits for runs to be derived. More such queries would slow ingest.
        asked_at, newest = time.time(), newest_batch(self._store.query)
        at = self._positions[self._label]
        if self._attempted > newest:  # The history was deleted, or replaced by an older one.
            self._attempted = 0
            self._update(batch=0)
        if at.batch != newest:
            self._update(behind_since=at.behind_since or asked_at)
        if self._attempted == newest:
            self._queue.retry()
        while self._attempted < newest and not self._stop.is_set():
            began = time.thread_time()
            until = next_stop(self._store.peek, self._attempted, newest)
            for page in pages_of_batches(self._store.peek, self._attempted, until):
                self._queue.send(spans_for_viewers(page))
            self._attempted = until
            self._save_position()
            self._yield_to_ingest(_INGESTS_SHARE * (time.thread_time() - began))
        self._save_position()
        if self._positions[self._label].batch == newest:
            self._update(behind_since=None, error=None)
        self._queue.wait()

    def _save_position(self) -> None:
        queue, at = self._queue, self._positions[self._label]
        sent, rejected = queue.sent - self._saved[0], queue.rejected - self._saved[1]
        self._saved = queue.sent, queue.rejected
        if rejected:
            _log.warning(
                "%s rejected %s, or kept failing on them. Its own log should say why.",
                self._label,
                counted(rejected, "span"),
            )
        self._update(
            sent_spans=at.sent_spans + sent,
            rejected_spans=at.rejected_spans + rejected,
            **({} if queue.set_aside else {"batch": self._attempted, "error": None}),
        )

    def _yield_to_ingest(self, seconds: float) -> None:
        """Pause while ingest is busy, because ingest and forwarding share the GIL."""
        deadline = time.monotonic() + seconds
        while self._is_busy() and time.monotonic() < deadline and not self._stop.wait(0.05):
            pass

    def _pause(self, reason: str, seconds: float) -> None:
        _log.warning(
            "%s does not take spans (%s), so they wait. %s.",
            self._label,
            reason,
            self._advice,
        )
        self._update(error=reason)
        if self._stop.wait(seconds):
            raise _Stopped

    def _update(self, **changes: Any) -> None:
        self._positions[self._label] = replace(self._positions[self._label], **changes)
