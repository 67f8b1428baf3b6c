"""Where spans wait on disk: for the local collector, or for a remote endpoint."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from lusser.telemetry.disk_queue import DiskQueue, QueueStatus

_UNSENT = "unsent"
_ENDPOINT_FILE = "endpoint.txt"


@dataclass(frozen=True)
class SpoolStatus(QueueStatus):
    unsent: Mapping[str, QueueStatus]
    """What each remote endpoint has yet to take."""


class Spool(DiskQueue):
    """The spans that this home's collector has yet to store."""

    def __init__(self, home: Path) -> None:
        super().__init__(home, "spool")

    def status(self) -> SpoolStatus:
        unsent = {
            label.read_text(encoding="utf-8", errors="replace"): DiskQueue(
                self._home, _UNSENT, label.parent.name
            ).queue_status()
            for label in sorted(self._home.glob(f"{_UNSENT}/*/{_ENDPOINT_FILE}"))
        }
        return SpoolStatus(**vars(self.queue_status()), unsent=unsent)


class Outbox(DiskQueue):
    """The spans that one endpoint has yet to take. Its `label` holds no credential."""

    def __init__(self, home: Path, label: str, account: str = "") -> None:
        name = hashlib.sha256(f"{label} {account}".encode()).hexdigest()[:16]
        super().__init__(home, _UNSENT, name)
        self._label = f"{label} ({name[:6]})" if account else label

    def create(self) -> None:
        super().create()
        self._write_whole(self.folder / _ENDPOINT_FILE, self._label.encode())
