"""Processes that decode and derive large requests, since Python's threads share one core.

A worker only computes. One that is not ready, hangs or dies costs time and nothing else.
"""

import gc
import logging
import math
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from lusser import settings
from lusser.fingerprints import fingerprint
from lusser_collector.decode import decode
from lusser_collector.records import Sender
from lusser_collector.store.ahead import Request, derive_ahead
from lusser_collector.store.rows import Schemas

MIN_BYTES = 64 * 1024  # a smaller request is not worth the trip
MAX_BYTES = 4 * 1024 * 1024  # a larger one would leave each worker holding its memory
IDLE_SECONDS = 60.0
STUCK_SECONDS = 30.0

# Arrow loads pandas if it can, which would double a worker's memory and its time to start.
_START = f"import sys; sys.modules['pandas'] = None; import {__name__} as it; it.work()"
_READY = b"The worker is ready.\n"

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
        self._busy: set[_Worker] = set()
        self._used_at = 0.0

    def prepare(self, payloads: Sequence[bytes], sender: Sender) -> Request | None:
        """None where the caller has to decode them itself."""
        if not MIN_BYTES <= sum(map(len, payloads)) <= MAX_BYTES or not (worker := self._borrow()):
            return None
        try:
            with suppress(Exception):
                return worker.ask(payloads, sender, _redaction(self._home))
            return None
        finally:
            self._release(worker)

    def rest(self) -> None:
        with self._changed:
            while self._idle and time.monotonic() - self._used_at > IDLE_SECONDS:
                self._all.remove(worker := self._idle.pop())
                worker.end()

    def close(self) -> None:
        with self._changed:
            self._count = 0
            self._idle.clear()
            while self._all:
                self._all.pop().end()

    def _borrow(self) -> "_Worker | None":
        with self._changed:
            self._used_at = time.monotonic()
            if not self._idle and len(self._all) < self._count:
                with suppress(OSError):  # no memory or processes to spare
                    self._all.add(worker := _Worker())
                    threading.Thread(target=self._start, args=[worker], daemon=True).start()
            self._changed.wait_for(lambda: self._idle or not self._busy)
            if not self._idle:
                return None
            self._busy.add(worker := self._idle.pop())
            return worker

    def _start(self, worker: "_Worker") -> None:
        try:
            worker.start(self._home, self._schemas)
        except Exception:
            with self._changed:
                self._count -= 1  # or each request would try again
        self._release(worker)

    def _release(self, worker: "_Worker") -> None:
        with self._changed:
            self._busy.discard(worker)
            if not worker.ended.is_set():
                self._idle.append(worker)
            elif worker in self._all:
                self._all.remove(worker)
                log.warning("A worker process ended. Nothing is lost, but ingest may be slower.")
            self._changed.notify_all()


class _Worker:
    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pipesize=2**20,
            process_group=0 if os.name == "posix" else None,  # Ctrl-C is for the collector
        )
        assert self._process.stdin and self._process.stdout
        self._asking, self._answering = self._process.stdin, self._process.stdout
        self._due = math.inf
        self.ended = threading.Event()

    def start(self, home: Path, schemas: Callable[[], Schemas]) -> None:
        with self._exchange():
            threading.Thread(target=self._watch, daemon=True).start()
            _send((home, schemas()), self._asking)
            if _READY not in self._answering:  # after whatever Python printed as it started
                raise EOFError

    def ask(self, *question: object) -> Request | None:
        with self._exchange():
            _send(question, self._asking)
            answer: Request | None = pickle.load(self._answering)
            return answer

    def end(self) -> None:
        self.ended.set()
        with suppress(OSError), self._process:
            self._process.kill()

    @contextmanager
    def _exchange(self) -> Iterator[None]:
        """One that is cut short ends the worker, or the next request would get this answer."""
        self._due = time.monotonic() + STUCK_SECONDS
        try:
            yield
        except BaseException:
            self.end()
            raise
        self._due = math.inf

    def _watch(self) -> None:
        while not self.ended.wait(1):
            if time.monotonic() > self._due:
                self._process.kill()


def work() -> None:
    """A worker's life. Its input closes when the collector ends, however that happens."""
    asking, answering = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that nothing printed, even by C, falls among the answers
    gc.freeze()
    gc.set_threshold(100_000, 10, 10)
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        home, schemas = pickle.load(asking)
        answering.write(b"\n" + _READY)
        answering.flush()
        while True:
            payloads, sender, redaction = pickle.load(asking)
            answer = None
            with suppress(Exception):  # The collector meets it again, and answers for it.
                if redaction == _redaction(home):
                    answer = derive_ahead(decode(payloads, sender, home), schemas)
            _send(answer, answering)
    os._exit(0)  # without flushing to a pipe that nobody reads


def _redaction(home: Path) -> object:
    """A worker inherits the environment, but not `configure`, nor a key that is only in memory."""
    return settings.extra_patterns(), settings.disabled_patterns(), fingerprint("", home)


def _send(message: object, pipe: IO[bytes]) -> None:
    pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()
