"""One process at a time may have a home's database open."""

import os
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from lusser_collector.errors import HomeBusy


class HomeLock:
    def __init__(self, home: Path, holder: str) -> None:
        self._lock = FileLock(home / "history.lock", mode=0o600, thread_local=False)
        note = home / "history.holder"
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            other = "another process"
            with suppress(OSError):
                other = note.read_text("utf-8", "replace") or other
            raise HomeBusy(f"{home} is in use by {other}. Wait for it, or stop it.") from None
        with suppress(OSError):  # a full disk must not keep anyone from reading
            note.write_text(f"{holder} (process {os.getpid()})", "utf-8", "replace")

    def release(self) -> None:
        self._lock.release()
