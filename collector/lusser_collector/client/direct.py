"""The history's file, opened by this process. DuckDB is loaded only once that happens."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from lusser_collector.client.protocol import Params
from lusser_collector.client.warnings import logged
from lusser_collector.common.records import Json, Receipt, Score, Verdict
from lusser_collector.errors import Unavailable

if TYPE_CHECKING:
    import pyarrow as pa

    from lusser_collector.store.store import Store

_RENEWING_SECONDS = 5.0  # the time that a command spends deriving outdated runs again


@dataclass
class LocalConnection:
    store: Store
    collector_url = None

    def query(self, sql: str, params: Params = None, **limits: int) -> pa.Table:
        return logged(self.store.query(sql, params, **limits))

    def ingest(self, payloads: Sequence[bytes]) -> Receipt:
        return self.store.ingest(payloads)

    def judge(self, verdicts: Sequence[Verdict]) -> None:
        self.store.judge(verdicts)

    def score(self, scores: Sequence[Score]) -> None:
        self.store.score(scores)

    def rebuild(self) -> None:
        from lusser_collector.store.maintenance.renewing import rebuild

        rebuild(self.store)

    def status(self) -> Json:
        from lusser_collector.store.status import describe

        return describe(self.store)

    def maintain(self, task: str, **arguments: object) -> Json:
        from lusser_collector.store.maintenance.tasks import perform

        return perform(self.store, task, arguments)


@dataclass
class _SharedStore:
    store: Store
    users: int = 0


_shared_stores: dict[tuple[int, Path], _SharedStore] = {}
_shared_lock = threading.Lock()


@contextmanager
def open_shared(home: Path) -> Iterator[Store]:
    """The threads of a process share one open store, and the last user closes it."""
    from lusser_collector.store.maintenance.renewing import renew
    from lusser_collector.store.store import Store

    key = os.getpid(), home.resolve()  # a forked child must not use its parent's store
    with _shared_lock:
        if key not in _shared_stores:
            _shared_stores[key] = _SharedStore(Store(home, _this_program()))
        shared = _shared_stores[key]
        shared.users += 1
    try:
        with suppress(Unavailable, OSError):  # the answers then say that they are outdated
            renew(shared.store, _RENEWING_SECONDS)
        yield shared.store
    finally:
        with _shared_lock:
            shared.users -= 1
            if not shared.users:
                del _shared_stores[key]
                shared.store.close()


def _this_program() -> str:
    """The program's name for the lock's message. It omits arguments, which may be private."""
    program = Path(sys.argv[0] if sys.argv else "")
    if program.stem == "lusser" or program.parent.name == "lusser_cli":
        return " ".join(["lusser", *sys.argv[1:2]])
    return program.name if program.suffix else "a Python program"
