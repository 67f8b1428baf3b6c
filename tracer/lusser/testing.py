"""For testing your own tools and agents: captured steps, a fake clock and injected faults."""

import copy
import functools
import os
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal
from unittest import mock

from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from lusser import telemetry
from lusser.errors import ToolFailure, UsageError
from lusser.execution import concluding
from lusser.ledger import open_ledger
from lusser.steps import Step
from lusser.tools import Tool
from lusser.util import clock

__all__ = ["Captured", "FakeClock", "capture", "fake_clock", "inject"]

Injected = Literal["error", "timeout", "lost_response"] | BaseException | None


@dataclass
class Captured:
    _exporter: InMemorySpanExporter = field(repr=False)
    steps: list[Step] = field(default_factory=list)

    @property
    def spans(self) -> list[ReadableSpan]:
        """In the order that they ended."""
        return list(self._exporter.get_finished_spans())


@contextmanager
def capture() -> Iterator[Captured]:
    """Keep the steps and spans of the runs that start inside, in any thread, and send none.

    They get an empty home, so an empty ledger too, unless their executor names its own.
    """
    captured = Captured(InMemorySpanExporter())
    provider = TracerProvider(ALWAYS_ON, shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(captured._exporter))
    with (
        tempfile.TemporaryDirectory(prefix="lusser-", ignore_cleanup_errors=True) as home,
        mock.patch.dict(os.environ, LUSSER_HOME=home, LUSSER_LEDGER=""),
        mock.patch.multiple(telemetry, provider=lambda *_: provider, flush=lambda: None),
        mock.patch.object(concluding, "observers", [*concluding.observers, captured.steps.append]),
    ):
        ledger = open_ledger()
        try:
            yield captured
        finally:
            ledger.close()


class FakeClock:
    """Time that passes only when it is told to. A backoff advances it, and does not sleep."""

    def __init__(self) -> None:
        self._started = clock.now_ns(), clock.monotonic()
        self.elapsed = 0.0

    def advance(self, seconds: float) -> None:
        self.elapsed += seconds

    def _pause(self, seconds: float) -> float:
        self.advance(seconds)
        return 0


@contextmanager
def fake_clock() -> Iterator[FakeClock]:
    """Put latencies, deadlines, backoffs and the expiry of approvals on a `FakeClock`."""
    fake = FakeClock()
    with mock.patch.multiple(
        clock,
        now_ns=lambda: fake._started[0] + round(fake.elapsed * 1e9),
        monotonic=lambda: fake._started[1] + fake.elapsed,
        pause=fake._pause,
    ):
        yield fake


def inject(tool: Tool, *faults: Injected) -> Tool:
    """A copy of a tool whose next attempts each meet one of these faults, and then work.

    "error" is a retryable `ToolFailure`, and "timeout" a TimeoutError, both before any effect.
    "lost_response" runs the tool and then raises ConnectionError. An exception is raised as it
    is, and None lets that attempt through.
    """
    known: dict[str, Callable[[], Exception]] = {
        "error": lambda: ToolFailure("An injected error.", retryable=True),
        "timeout": lambda: TimeoutError("An injected timeout."),
        "lost_response": lambda: ConnectionError("An injected loss of the response."),
    }
    for fault in faults:
        if not (isinstance(fault, BaseException | None) or fault in known):
            raise UsageError(
                f"There is no fault {fault!r}. Use an exception or {', '.join(known)}."
            )
    ahead = deque(faults)

    @contextmanager
    def next_fault() -> Iterator[None]:
        fault = ahead.popleft() if ahead else None
        if fault in (None, "lost_response"):
            yield
        if fault is not None:
            raise known[fault]() if isinstance(fault, str) else fault

    def handler(*args: Any, **kwargs: Any) -> Any:
        with next_fault():
            return tool.handler(*args, **kwargs)

    async def async_handler(*args: Any, **kwargs: Any) -> Any:
        with next_fault():
            return await tool.handler(*args, **kwargs)

    faulty = copy.copy(tool)
    faulty.handler = functools.wraps(tool.handler)(async_handler if tool._is_async else handler)
    return faulty
