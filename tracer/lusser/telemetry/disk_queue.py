"""A folder of OTLP requests that many processes add to and one at a time empties.

Writers append to one open file, under a lock. A full file, or one about to be read, is sealed by
renaming it, and a sealed file never changes.

- `open.v1` has the records being added. It is sealed at 1 MiB.
- `<time>-<random>.v1` has sealed records, and is removed once they have been consumed.
- `dropped.v1.json` counts what was dropped, by reason.

The suffix is the format's version. Files of a newer version are left untouched, with a warning.
"""

import json
import logging
import math
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path

from filelock import Timeout

from lusser.telemetry import records
from lusser.telemetry.encoding import count_spans
from lusser.telemetry.locks import briefly_locked, locked

DEFAULT_MAX_MIB = 512
_FILE_BYTES = 2**20
_GROUP_BYTES = 2 * _FILE_BYTES
_SUFFIX = f".v{records.VERSION}"
_OPEN = "open" + _SUFFIX
_VERSIONED = re.compile(r".+\.v\d+")
_WRITE_WAIT = 1.0
_DRAIN_WAIT = 30.0
_APPEND = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)

_log = logging.getLogger("lusser")


@dataclass(frozen=True)
class Dropped:
    """Everything lost for one reason."""

    reason: str
    spans: int | None
    """None if the data was too damaged to count them."""
    bytes: int
    last_at: float


@dataclass(frozen=True)
class QueueStatus:
    queued_bytes: int
    dropped: tuple[Dropped, ...]
    newer_format_bytes: int
    """In files that a newer Lusser wrote, which this one leaves untouched."""


class DiskQueue:
    def __init__(self, home: Path, *folders: str) -> None:
        self._home = home
        self.folder = home.joinpath(*folders)
        self._open = self.folder / _OPEN
        self._write_lock = self.folder / "write.lock"
        self._tally = self.folder / f"dropped{_SUFFIX}.json"

    def append(self, payload: bytes) -> None:
        """Once this returns, the payload outlives the process. Raises `OSError` if it cannot."""
        record = records.frame(payload)
        if not self.folder.is_dir():
            self.create()
        try:
            with briefly_locked(self._write_lock, _WRITE_WAIT):
                with os.fdopen(os.open(self._open, _APPEND, 0o600), "ab") as file:
                    file.write(record)
                    full = file.tell() >= min(_FILE_BYTES, _max_bytes() // 4)
                if full:
                    self._seal()
        except Timeout:  # The lock's holder may be suspended, and the agent must not wait for it.
            self._write_whole(self._sealed_name(), record)
            full = True
        if full:
            self._trim()

    def drain(self, consume: Callable[[list[bytes]], None]) -> None:
        """Hand over what is queued, oldest first, about 2 MB at a time.

        A group is removed only after `consume` returns, so after a crash it comes again.
        Raises `TimeoutError` if another reader holds the queue for too long.
        """
        sizes = self._sizes()
        if any(not name.endswith(_SUFFIX) for name in sizes):
            _warn_once(f"A newer Lusser wrote some spans in {self.folder}. Upgrade to read them.")
        if not any(name.endswith(_SUFFIX) for name in sizes):
            return
        with locked(self.folder / "drain.lock", _DRAIN_WAIT):
            # Sealed files go first, or a consumer that keeps failing would seal a file on each try.
            self._consume_sealed(consume)
            with suppress(Timeout), briefly_locked(self._write_lock, _WRITE_WAIT):
                self._seal()
            self._consume_sealed(consume)

    def queue_status(self) -> QueueStatus:
        sizes = self._sizes()
        readable = sum(size for name, size in sizes.items() if name.endswith(_SUFFIX))
        return QueueStatus(readable, tuple(self._dropped()), sum(sizes.values()) - readable)

    def note_drop(self, reason: str, spans: int | None, size: int) -> None:
        """Log a loss, and add it to the counts that `queue_status` gives."""
        lost = f"{size:,} bytes" if spans is None else f"{spans:,} spans"
        _log.warning("Dropped %s from %s: %s.", lost, self.folder, reason)
        with suppress(OSError), locked(self.folder / "tally.lock", _WRITE_WAIT):
            tally = {entry.reason: entry for entry in self._dropped()}
            if before := tally.get(reason):
                size += before.bytes
                spans = None if spans is None or before.spans is None else spans + before.spans
            tally[reason] = Dropped(reason, spans, size, time.time())
            self._write_whole(self._tally, json.dumps([*map(asdict, tally.values())]).encode())

    def create(self) -> None:
        """Make the folder and those above it, as far as the home, private to their owner."""
        for folder in [*reversed(self.folder.parents), self.folder]:
            if folder.is_relative_to(self._home):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def _sealed_name(self) -> Path:
        return self.folder / f"{time.time_ns():020}-{os.urandom(4).hex()}{_SUFFIX}"

    def _seal(self) -> None:
        # Windows refuses to rename a file that another program has open. A later call succeeds.
        with suppress(FileNotFoundError, PermissionError):
            self._open.rename(self._sealed_name())

    def _write_whole(self, path: Path, data: bytes) -> None:
        descriptor, temporary = tempfile.mkstemp(dir=self.folder, suffix=".draft")
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(data)
            Path(temporary).replace(path)
        finally:
            Path(temporary).unlink(missing_ok=True)

    def _sizes(self) -> dict[str, int]:
        sizes = {}
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(self.folder) as entries:
            for entry in entries:
                if _VERSIONED.fullmatch(entry.name):
                    with suppress(FileNotFoundError):
                        sizes[entry.name] = entry.stat().st_size
        return sizes

    def _sealed(self) -> list[tuple[Path, int]]:
        return [
            (self.folder / name, size)
            for name, size in sorted(self._sizes().items())
            if name.endswith(_SUFFIX) and name != _OPEN
        ]

    def _groups(self) -> Iterator[list[Path]]:
        group: list[Path] = []
        total = 0
        for path, size in self._sealed():
            if group and total + size > _GROUP_BYTES:
                yield group
                group, total = [], 0
            group.append(path)
            total += size
        if group:
            yield group

    def _consume_sealed(self, consume: Callable[[list[bytes]], None]) -> None:
        for group in self._groups():
            payloads, damaged = records.unframe(b"".join(map(_read, group)))
            if payloads:
                consume(payloads)
            for path in group:
                path.unlink(missing_ok=True)
            if damaged:
                self.note_drop("a write was torn or the file damaged", None, damaged)

    def _trim(self) -> None:
        sealed = self._sealed()
        room = _max_bytes() - min(_FILE_BYTES, _max_bytes() // 4)  # less the open file's share
        excess = sum(size for _, size in sealed) - room
        for path, size in sealed[:-1]:
            if excess <= 0:
                break
            excess -= size
            with suppress(OSError):  # A reader or another writer may have removed the file.
                payloads, _ = records.unframe(path.read_bytes())
                path.unlink()
                reason = "the queue was full (raise LUSSER_SPOOL_MAX_MIB, or keep a collector up)"
                self.note_drop(reason, count_spans(payloads), size)

    def _dropped(self) -> list[Dropped]:
        try:
            return [Dropped(**entry) for entry in json.loads(self._tally.read_bytes())]
        except (OSError, ValueError, TypeError):
            return []


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:  # A writer dropped the file because the queue was full.
        return b""


def _max_bytes() -> int:
    setting = os.environ.get("LUSSER_SPOOL_MAX_MIB") or DEFAULT_MAX_MIB
    with suppress(ValueError):
        if 0 < (size := float(setting) * 2**20) < math.inf:
            return int(size)
    _warn_once(f"LUSSER_SPOOL_MAX_MIB={setting!r} is not a size in MiB. Using {DEFAULT_MAX_MIB}.")
    return DEFAULT_MAX_MIB * 2**20


@lru_cache(maxsize=16)
def _warn_once(message: str) -> None:
    _log.warning("%s", message)
