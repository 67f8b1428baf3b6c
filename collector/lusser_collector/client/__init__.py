"""Connecting to a home's history: through its collector, or else by opening the file.

DuckDB lets one process have the file, so every other reader and writer asks that process.
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Protocol
from urllib.parse import urlsplit

from lusser.util.home import find_home, make_home
from lusser_collector.client.address import read_address
from lusser_collector.client.direct import LocalConnection, open_shared
from lusser_collector.client.hosts import is_loopback
from lusser_collector.client.lock_waiter import LockWaiter
from lusser_collector.client.protocol import Params
from lusser_collector.client.remote import Client
from lusser_collector.common.records import Json, Receipt, Score, Verdict
from lusser_collector.errors import HomeBusy, Unavailable

if TYPE_CHECKING:
    import pyarrow as pa

_LEASE_SECONDS = 10.0


class Connection(Protocol):
    @property
    def collector_url(self) -> str | None:
        """None when this process is working on the file itself."""

    def query(self, sql: str, params: Params = None, *, max_rows: int = ...) -> pa.Table: ...

    def ingest(self, payloads: Sequence[bytes]) -> Receipt: ...

    def judge(self, verdicts: Sequence[Verdict]) -> None: ...

    def score(self, scores: Sequence[Score]) -> None: ...

    def rebuild(self) -> None: ...

    def status(self) -> Json: ...

    def maintain(self, task: str, **arguments: object) -> Json:
        """Run a task of store/maintenance/tasks.py. Only the home's owner may."""


@contextmanager
def connect(
    home: str | os.PathLike[str] | None = None, *, url: str | None = None, token: str | None = None
) -> Iterator[Connection]:
    """Reach the collector at `url`, or the history in `home`; with neither, as the settings say.

    Leave the block promptly: with no collector running, it holds the home's lock.
    """
    if url or (home is None and os.environ.get("LUSSER_URL")):
        yield _by_url(find_home(home), url or os.environ["LUSSER_URL"], token)
        return
    path = make_home(home)
    waiter = LockWaiter(path)
    waiter.yield_to_waiter()
    with ExitStack() as stack:
        while not (client := Client.of_home(path)):
            try:
                store = stack.enter_context(open_shared(path))
            except HomeBusy as busy:
                waiter.wait(busy)
            else:
                with suppress(Unavailable):  # the store logs it; a full disk does not stop reading
                    store.drain_spool()
                yield LocalConnection(store)
                return
        yield Client(client.collector_url, token) if token else client


class ConnectionLease(ExitStack):
    """A connection that is reopened now and then, so that a long job lets others in."""

    _connection: Connection | None = None
    _until = 0.0

    def take(self) -> Connection:
        if self._connection is None or time.monotonic() > self._until:
            self.close()
            self._connection = self.enter_context(connect())
            self._until = time.monotonic() + _LEASE_SECONDS
        return self._connection


def _by_url(home: Path, url: str, token: str | None) -> Client:
    token = token or os.environ.get("LUSSER_TOKEN")
    client = Client(url, token)
    if not token and (address := read_address(home)):
        # If the URL is this home's own collector, authenticate as the home's owner.
        asked = urlsplit(client.collector_url)
        if is_loopback(asked.hostname or "") and asked.port == urlsplit(address.url).port:
            return Client.of_home(home) or client
    return client
