"""Processes that decode requests and derive runs, since Python's threads share one core.

A worker only computes. When none is ready, or one hangs or dies, the caller does the work itself.
"""

import gc
import importlib
import logging
import math
import os
import pickle
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeVar

from lusser.redaction import settings
from lusser.rules import prices
from lusser.util.fingerprints import fingerprint
from lusser_collector.common.children import start_child

MIN_BYTES = 64 * 1024  # a smaller request is not worth the trip
_WORTH_WAITING = 0.03  # seconds; another worker would redact the same messages again
IDLE_SECONDS = 300.0
STUCK_SECONDS = 120.0

# Arrow loads pandas if it can, which would double a worker's memory and its time to start.
_START = f"""
import sys
class NoPandas:
    def find_spec(name, *_):
        if name == "pandas":
            raise ImportError(name)
sys.meta_path.insert(0, NoPandas)
from {__name__} import work
work()
"""
_READY = b"The worker is ready.\n"
_PRELOADED = "lusser_collector.store.deriving.derived_rows"

T = TypeVar("T")

log = logging.getLogger("lusser.collector")


class Workers:
    """They end when there has been no work for a while, and start again when there is."""

    def __init__(self, count: int, home: Path) -> None:
        self.count = count
        self._home = home
        self._changed = threading.Condition()
        self._all: set[_Worker] = set()  # starting, idle or busy
        self._idle: list[_Worker] = []
        self._busy: set[_Worker] = set()
        self._used_at = 0.0
        self._caching: _Worker | None = None
        self._waiting = False  # for that one; a second caller takes any

    def run(self, function: Callable[..., T], *arguments: object, caches: bool = False) -> T:
        """What the function returns or raises. One that `caches` prefers to stay in one worker."""
        answer = None
        if worker := self._borrow(caches):
            try:
                # The worker has died, or `close` has closed its pipes.
                with suppress(OSError, EOFError, ValueError, pickle.UnpicklingError):
                    answer = worker.ask(_redaction(self._home), function, arguments)
            finally:
                self._release(worker)
        if answer is None:
            return function(*arguments)
        result: T = answer[0]
        if isinstance(result, BaseException):
            raise result
        return result

    def start(self) -> None:
        with self._changed, suppress(OSError):  # no memory or processes to spare
            self._used_at = time.monotonic()
            while len(self._all) < self.count:
                self._all.add(worker := _Worker())
                threading.Thread(target=self._start, args=[worker], daemon=True).start()

    def rest(self) -> None:
        with self._changed:
            while self._idle and time.monotonic() - self._used_at > IDLE_SECONDS:
                self._all.remove(worker := self._idle.pop())
                worker.end()

    def close(self) -> None:
        with self._changed:
            self.count = 0
            self._idle.clear()
            while self._all:
                self._all.pop().end()

    def _borrow(self, caches: bool) -> "_Worker | None":
        with self._changed:
            self.start()
            if caches and not self._waiting:
                self._waiting = True
                self._changed.wait_for(lambda: self._caching not in self._busy, _WORTH_WAITING)
                self._waiting = False
            self._changed.wait_for(lambda: self._idle or not self._busy)
            if not self._idle:
                return None
            worker = max(self._idle, key=lambda idle: (idle is self._caching) == caches)
            self._idle.remove(worker)
            self._busy.add(worker)
            if caches and self._caching not in self._all:
                self._caching = worker
            return worker

    def _start(self, worker: "_Worker") -> None:
        try:
            worker.start(self._home)
        except Exception:
            with self._changed:
                self.count -= 1  # or each request would try again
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
        command = [sys.executable, "-P", "-c", _START]
        self._process = start_child(command, stdout=subprocess.PIPE, pipesize=2**20)
        assert self._process.stdin and self._process.stdout
        self._asking, self._answering = self._process.stdin, self._process.stdout
        self._due = math.inf
        self.ended = threading.Event()

    def start(self, home: Path) -> None:
        with self._exchange():
            threading.Thread(target=self._watch, daemon=True).start()
            _send(home, self._asking)
            if _READY not in self._answering:  # after whatever Python printed as it started
                raise EOFError

    def ask(self, *question: object) -> tuple[Any] | None:
        with self._exchange():
            _send(question, self._asking)
            answer: tuple[Any] | None = pickle.load(self._answering)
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
    importlib.import_module(_PRELOADED)
    prices.cost_usd("gpt-4o", input_tokens=1, output_tokens=1)  # which loads the price list
    gc.freeze()
    gc.set_threshold(100_000, 10, 10)
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        home = pickle.load(asking)
        answering.write(b"\n" + _READY)
        answering.flush()
        while True:
            _send(_answer(home, *pickle.load(asking)), answering)
    os._exit(0)  # without flushing to a pipe that nobody reads


def _answer(
    home: Path, redaction: object, function: Callable[..., object], arguments: tuple[object, ...]
) -> tuple[object] | None:
    if redaction != _redaction(home):
        return None
    try:
        return (function(*arguments),)
    except Exception as error:
        error.add_note(f"In a worker process:\n{traceback.format_exc()}")
        return (error,)


def _redaction(home: Path) -> object:
    """A worker inherits the environment, but not `configure`, nor a key that is only in memory."""
    return settings.extra_patterns(), settings.disabled_patterns(), fingerprint("", home)


def _send(message: object, pipe: IO[bytes]) -> None:
    pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()
