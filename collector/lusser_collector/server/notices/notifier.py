"""Runs the checks and posts their notices, each in a thread, so that none holds up another."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from lusser import Approvals
from lusser.errors import LusserError
from lusser_collector.client import Connection
from lusser_collector.common.webhooks import WebhookError
from lusser_collector.server.notices import approvals, patterns, queries, quiet, rates
from lusser_collector.server.notices.notice import Check, Kind
from lusser_collector.server.notices.outbox import Outbox
from lusser_collector.server.notices.receivers import Receiver

LEDGER_SECONDS = 1.0
HISTORY_SECONDS = 60.0
RETRY_SECONDS = 1.0  # doubled at each failure
_LONGEST_RETRY = 60.0
_LONGEST_RETRY_AFTER = 3600.0
_DELIVERY_SECONDS = 0.2
_QUIET_AFTER_START = 300.0  # Agents first send the spans that they kept while it was down.
_REST = 20  # times as long as a check took, so that each uses at most 5% of a core
_REFUSED = (400, 413, 422)  # The receiver will never take this notice.

_log = logging.getLogger(__name__)


class _Scheduled(NamedTuple):
    name: str  # of its memory
    kinds: tuple[Kind, ...]
    check: Check
    seconds: float
    first_after: float = 0


class Notifier:
    def __init__(
        self,
        home: Path,
        connection: Connection,
        receivers: Sequence[Receiver],
        sql_files: Sequence[Path],
        dashboard_url: str | None,
    ) -> None:
        self._receivers = [*{receiver.id: receiver for receiver in receivers}.values()]
        self._outbox = Outbox(home, self._receivers, dashboard_url)
        self._stop = threading.Event()
        self._faults: dict[str, str] = {}
        self._retry_seconds: dict[str, float] = {}
        ledger = partial(approvals.check, Approvals(home=home))
        self._checks = [
            _Scheduled("ledger", ("approval", "unknown_outcome"), ledger, LEDGER_SECONDS),
            _of_history("completion", partial(rates.check, rates.COMPLETION, connection)),
            _of_history("tool", partial(rates.check, rates.TOOLS, connection)),
            _of_history("pattern", partial(patterns.check, connection)),
            _of_history("quiet", partial(quiet.check, connection))._replace(
                first_after=_QUIET_AFTER_START
            ),
            *(
                _of_history("sql", partial(queries.check, query, connection))._replace(
                    name=f"sql {query.name}"
                )
                for query in queries.read(sql_files, connection)
            ),
        ]

    def problems(self) -> list[str]:
        """For `lusser status`."""
        return [*self._faults.copy().values()]

    @contextmanager
    def running(self) -> Iterator[None]:
        """Leaving waits for a post that is under way, so that a restart does not repeat it."""
        wanted = {kind for receiver in self._receivers for kind in receiver.kinds}
        jobs = [
            (it.name, partial(self._check, it), it.first_after)
            for it in self._checks
            if wanted.intersection(it.kinds)
        ]
        jobs += [(it.id, partial(self._deliver, it), 0) for it in self._receivers]
        threads = [threading.Thread(target=self._repeat, args=job, daemon=True) for job in jobs]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            self._stop.set()
            for thread in threads:
                thread.join()

    def _repeat(self, name: str, job: Callable[[], float], pause: float) -> None:
        """`job` returns the seconds until it is due again."""
        while not self._stop.wait(pause):
            try:
                pause = job()
            except Exception as error:
                self._report(name, f"Notices are held up: {error}", error)
                pause = min(max(2 * pause, RETRY_SECONDS), _LONGEST_RETRY)

    def _check(self, scheduled: _Scheduled) -> float:
        began = time.monotonic()
        self._outbox.run(scheduled.name, scheduled.check)
        self._faults.pop(scheduled.name, None)
        # The upper bound keeps one stall from delaying the next check for long.
        return min(
            max(scheduled.seconds, _REST * (time.monotonic() - began)), 10 * scheduled.seconds
        )

    def _deliver(self, receiver: Receiver) -> float:
        """One at a time and in order, so that a notice is never resolved before it fires."""
        if not (waiting := self._outbox.waiting(receiver)):
            return _DELIVERY_SECONDS
        try:
            receiver.post(waiting[0])
        except WebhookError as error:
            if error.status not in _REFUSED:
                self._report(receiver.id, f"Notices wait for {receiver.label}. {error}", error)
                pause = self._retry_seconds.get(receiver.id, RETRY_SECONDS)
                self._retry_seconds[receiver.id] = min(2 * pause, _LONGEST_RETRY)
                return max(pause, min(error.retry_after, _LONGEST_RETRY_AFTER))
            self._report(receiver.id, f"A notice for {receiver.label} was dropped. {error}", error)
        else:
            self._faults.pop(receiver.id, None)
        self._retry_seconds.pop(receiver.id, None)
        self._outbox.remove(receiver, waiting[0])
        return 0

    def _report(self, name: str, fault: str, error: Exception) -> None:
        self._faults[name] = fault
        _log.warning("%s", fault, exc_info=not isinstance(error, LusserError | OSError))


def _of_history(kind: Kind, check: Check) -> _Scheduled:
    return _Scheduled(kind, (kind,), check, HISTORY_SECONDS)
