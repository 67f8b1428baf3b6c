"""What the routes of a running collector share."""

import asyncio
import logging
from collections.abc import Callable
from typing import TypeVar

from lusser.errors import LusserError
from lusser_collector.client.address import Address
from lusser_collector.client.direct import LocalConnection
from lusser_collector.export.metrics import Metrics
from lusser_collector.otlp.evaluations import pass_marks
from lusser_collector.server.authentication import Authenticator
from lusser_collector.server.executors import BoundedExecutor
from lusser_collector.server.intake import Counters, Intake
from lusser_collector.server.limits import MIB, Charge, MemoryBudget, decompress
from lusser_collector.server.settings import Settings
from lusser_collector.server.tokens import Tokens
from lusser_collector.store.store import Store

_T = TypeVar("_T")
_log = logging.getLogger(__name__)


class Collector:
    def __init__(self, settings: Settings, store: Store, address: Address) -> None:
        self.home = home = store.home
        self.store = store
        self.address = address
        self.authenticator = Authenticator(settings, Tokens(home), address.secret)
        self.budget = MemoryBudget(settings.max_request_mib * MIB)
        self.counters = Counters()
        store.pass_marks = pass_marks(settings.verdicts_from)
        self.intake = Intake(store, self.counters)
        # Many threads, because the store commits all waiting requests in one transaction.
        self.writers = BoundedExecutor("write", threads=256, queue=1024)
        self.readers = BoundedExecutor("read", threads=4, queue=64)
        self.maintainers = BoundedExecutor("maintenance", threads=1, queue=8)
        self.limits = settings.limits
        self.addresses: dict[str, str | None] = {}  # the URLs that `lusser status` shows
        self.metrics = Metrics(home, LocalConnection(store), self.counters.read)
        self.problems: Callable[[], list[str]] = list  # those that the store does not know of
        self.listening = asyncio.Event()  # set once every port is open
        self._jobs: list[asyncio.Task[None]] = []

    async def write(
        self, work: Callable[[bytes], _T], body: bytes, encoding: str, charge: Charge
    ) -> _T:
        """Decompress a body and hand it to `work`, both off the event loop."""

        def decode() -> _T:
            plain = decompress(body, encoding, self.budget.max_request_bytes, charge)
            with self.budget.decoding(len(plain)):
                return work(plain)

        return await self.writers.run(decode)

    def every(self, seconds: float, job: Callable[[], object]) -> None:
        """Run a blocking job now and after each pause. A failure is logged, and it runs again."""

        async def repeat() -> None:
            while True:
                try:
                    await asyncio.to_thread(job)
                except Exception as error:
                    _log.warning("%s", error, exc_info=not isinstance(error, LusserError))
                await asyncio.sleep(seconds)

        self._jobs.append(asyncio.create_task(repeat()))

    def close(self) -> None:
        for job in self._jobs:
            job.cancel()
        self.writers.close()
        self.readers.close()
        self.maintainers.close()
