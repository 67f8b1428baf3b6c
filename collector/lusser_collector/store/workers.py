"""Processes that decode and derive large requests, since Python's threads share one core.

A worker only computes. One that is not ready, or that dies, costs time and nothing else.
"""

import gc
import logging
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from lusser_collector.decode import decode
from lusser_collector.records import Sender
from lusser_collector.store.ahead import Request, derive_ahead
from lusser_collector.store.rows import Schemas

MIN_BYTES = 64 * 1024  # a smaller request is not worth the trip
MAX_BYTES = 4 * 1024 * 1024  # a larger one would leave each worker holding its memory
IDLE_SECONDS = 60.0

# Arrow loads pandas if it can, which would double a worker's memory and its time to start.
_START = f"import sys; sys.modules['pandas'] = None; import {__name__} as it; it.work()"

log = logging.getLogger("lusser.collector")


class Workers:
    """They start at the first large request, and end when none has come for a while."""

    def __init__(self, count: int, home: Path, schemas: Callable[[], Schemas]) -> None:
        self._count = count
        self._home = home
        self._schemas = schemas
        self._changed = threading.Condition()
        self._all: set[_Worker] = set()  # starting, idle or busy
        self._idle: list[_Worker] = []
        self._busy = 0
        self._used_at = 0.0

    def prepare(self, payloads: Sequence[bytes], sender: Sender) -> Request | None:
        """None where the caller has to decode them itself."""
        if not MIN_BYTES <= sum(map(len, payloads)) <= MAX_BYTES or not (worker := self._borrow()):
            return None
        try:
            prepared: Request | None = worker.ask(payloads, sender)
        except _BROKEN:
            self._lose(worker)
            return None
        finally:
            with self._changed:
                self._busy -= 1
                self._offer(worker)
        return prepared

    def rest(self) -> None:
        with self._changed:
            if time.monotonic() - self._used_at > IDLE_SECONDS:
                for worker in [*self._idle]:
                    self._end(worker)

    def close(self) -> None:
        with self._changed:
            self._count = 0
            for worker in [*self._all]:
                self._end(worker)

    def _borrow(self) -> "_Worker | None":
        with self._changed:
            self._used_at = time.monotonic()
            if not self._idle and len(self._all) < self._count:
                with suppress(OSError):  # no memory or processes to spare
                    self._all.add(worker := _Worker())
                    threading.Thread(target=self._start, args=[worker], daemon=True).start()
            self._changed.wait_for(lambda: self._idle or not self._busy)
            self._busy += bool(self._idle)
            return self._idle.pop() if self._idle else None

    def _start(self, worker: "_Worker") -> None:
        try:
            worker.ask(self._home, self._schemas())
        except Exception:
            self._lose(worker)
            with self._changed:
                self._count -= 1  # or each request would try again
        with self._changed:
            self._offer(worker)

    def _offer(self, worker: "_Worker") -> None:
        if worker in self._all:
            self._idle.append(worker)
        self._changed.notify_all()

    def _lose(self, worker: "_Worker") -> None:
        with self._changed:
            if worker in self._all:
                log.warning("A worker process ended. Nothing is lost, but ingest may be slower.")
                self._end(worker)

    def _end(self, worker: "_Worker") -> None:
        self._all.discard(worker)
        with suppress(ValueError):
            self._idle.remove(worker)
        worker.end()


_BROKEN = (OSError, EOFError, ValueError, pickle.UnpicklingError)


class _Worker:
    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pipesize=2**20,
            process_group=0 if os.name == "posix" else None,  # Ctrl-C is for the collector
        )

    def ask(self, *question: object) -> Any:
        asking, answering = self._process.stdin, self._process.stdout
        assert asking and answering
        pickle.dump(question, asking, pickle.HIGHEST_PROTOCOL)
        asking.flush()
        return pickle.load(answering)

    def end(self) -> None:
        with suppress(OSError), self._process:
            self._process.kill()


def work() -> None:
    """A worker's life. Its input closes when the collector ends, however that happens."""
    asking, answering, sys.stdout = sys.stdin.buffer, sys.stdout.buffer, sys.stderr
    gc.freeze()
    gc.set_threshold(100_000, 10, 10)
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        home, schemas = pickle.load(asking)
        answer = None
        while True:
            pickle.dump(answer, answering, pickle.HIGHEST_PROTOCOL)
            answering.flush()
            payloads, sender = pickle.load(asking)
            try:
                answer = derive_ahead(decode(payloads, sender, home), schemas)
            except Exception:  # The collector meets it again, and answers for it.
                answer = None
    os._exit(0)  # without flushing to a pipe that nobody reads
