"""A lock on a file, for the threads and processes that share a queue."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

if sys.platform != "win32":
    import fcntl

_POLL = 0.002


@contextmanager
def locked(path: Path, timeout: float) -> Iterator[None]:
    """Raises `filelock.Timeout` if another holder keeps the lock for `timeout` seconds."""
    with FileLock(path, mode=0o600).acquire(timeout, _POLL):
        yield


@contextmanager
def briefly_locked(path: Path, timeout: float) -> Iterator[None]:
    """As `locked`, at a tenth of its cost if the lock is free. Every run takes such a lock.

    `FileLock` also frees a forked child's copy of the lock, which matters if it is held for long.
    """
    if sys.platform != "win32":
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            if _try_flock(descriptor):
                try:
                    yield
                finally:
                    fcntl.flock(descriptor, fcntl.LOCK_UN)
                return
        finally:
            os.close(descriptor)
    with locked(path, timeout):
        yield


def _try_flock(descriptor: int) -> bool:
    if sys.platform != "win32":
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return os.fstat(descriptor).st_nlink > 0  # Some versions of filelock delete the file.
    return False
