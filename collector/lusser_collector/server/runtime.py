"""What a collector changes in the process that it runs in."""

import ctypes
import gc
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pyarrow as pa

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from glibc's malloc.h


@contextmanager
def stop_on_signals() -> Iterator[threading.Event]:
    stop = threading.Event()

    def handle(number: int, frame: object) -> None:
        stop.set()
        signal.signal(number, signal.SIG_DFL)  # a second signal kills the process, which is safe

    before = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def each_warning_once() -> Iterator[None]:
    """Log to standard error, but not the same line twice in a minute: a full disk fails often."""
    last: dict[str, float] = {}

    def is_first(record: logging.LogRecord) -> bool:
        now, message = time.monotonic(), record.getMessage()
        for line, at in list(last.items()):
            if now - at > 60:
                last.pop(line, None)
        return last.setdefault(message, now) == now

    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("lusser: %(message)s"))
    handler.addFilter(is_first)
    loggers = [logging.getLogger(name) for name in ("lusser", "lusser_collector")]
    for logger in loggers:
        logger.addHandler(handler)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(handler)


def allow_many_connections() -> None:
    """macOS starts a process with room for 256 open files, and each agent takes one."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 < soft < 8192:
            with suppress(ValueError, OSError):
                resource.setrlimit(
                    resource.RLIMIT_NOFILE, (min(8192, hard) if hard > 0 else 8192, hard)
                )


def favour_throughput() -> None:
    """Collect garbage less often, and switch threads more often.

    Ingest makes many small objects and few cycles. Each DuckDB call then waits for the GIL, by
    default for up to 5 ms.
    """
    gc.freeze()
    gc.set_threshold(100_000, 10, 10)
    sys.setswitchinterval(0.0005)


def useful_workers() -> int:
    """One worker per core, up to three. More workers would only wait for the single writer."""
    cores = os.cpu_count() or 1
    if sys.platform == "linux":
        cores = len(os.sched_getaffinity(0))
    return min(cores, 3) if cores > 1 else 0


def share_free_memory() -> None:
    """Limit malloc to two arenas, and make Arrow use them too.

    By default glibc keeps eight per core, Arrow has a pool of its own, and each grows to the peak.
    """
    if sys.platform == "linux":
        pa.set_memory_pool(pa.system_memory_pool())
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # for the workers
        with suppress(OSError, AttributeError):  # another C library
            mallopt = ctypes.CDLL(None).mallopt
            mallopt(_M_ARENA_MAX, 2)
            # Reuse the memory of one request's body for the next, rather than ask the kernel.
            mallopt(_M_MMAP_THRESHOLD, 2 * 2**20)
            mallopt(_M_TRIM_THRESHOLD, 16 * 2**20)
