"""What Lusser costs the agent."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal
from unittest import mock

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

import lusser
from benchmarks.speed.results import Bench, report
from benchmarks.speed.servers import Lusser, environment
from lusser import testing
from lusser.telemetry.spool import Spool
from lusser.util.home import find_home


@lusser.tool(safe_to_retry=True)
def search_orders(email: str, status: Literal["pending", "shipped"], page: int = 0) -> list[str]:
    """Find a customer's orders by e-mail address and fulfilment status."""
    if page < 0:
        raise LookupError("There is no such page.")
    return [f"A-{page}"]


EXECUTOR = lusser.Executor([search_orders])


class Encode(SpanExporter):
    """Does what an OTLP exporter does before it sends."""

    def export(self, spans: Any) -> SpanExportResult:
        encode_spans(spans).SerializeToString()
        return SpanExportResult.SUCCESS


@dataclass(frozen=True)
class Load:
    name: str
    steps: int  # in a run
    runs: int
    fails_every: int = 10
    pause: float = 0  # seconds before each step
    rounds: int = 15


LOADS = [
    Load("in runs of 10", 10, 30),
    Load("in runs of 10 that all succeed", 10, 30, fails_every=11),
    Load("in runs of 10 that all raise", 10, 30, fails_every=1),
    Load("in a run of 1,000", 1000, 1, rounds=5),
    # The pause is longer than the writer's interval, so each span is written and sent alone.
    Load("at one step in 0.6 s", 10, 1, pause=0.6, rounds=3),
]


def _run(steps: int, fails_every: int = 10, pause: float = 0) -> None:
    with EXECUTOR.run("bench", budget=lusser.Budget(max_calls=None)) as run:
        for number in range(1, steps + 1):
            if pause:
                time.sleep(pause)
            fails = number % fails_every == 0
            page = -number if fails else number
            arguments = {"email": "jo@example.com", "status": "pending", "page": page}
            step = run.call("search_orders", arguments, confidence=0.9)
            if step.failure != ("tool_error" if fails else None):
                raise AssertionError(f"Step {number} ended as {step.failure or step.status}.")


def _guarded(load: Load) -> None:
    for _ in range(load.runs):
        _run(load.steps, load.fails_every, load.pause)
    while any(queue.queued_bytes for queue in Spool(find_home()).status().unsent.values()):
        time.sleep(0.05)


def _bare(load: Load, provider: TracerProvider, spans: list[tuple[str, dict[str, Any]]]) -> None:
    """The same spans from the SDK alone, as a program that traced its own tools would make them."""
    tracer, (*steps, run) = provider.get_tracer("bare"), spans
    for _ in range(load.runs):
        with tracer.start_as_current_span(run[0], attributes=run[1]):
            for name, attributes in steps:
                if load.pause:
                    time.sleep(load.pause)
                with (
                    suppress(LookupError),
                    tracer.start_as_current_span(name, attributes=attributes),
                ):
                    if "error.type" in attributes:
                        search_orders.handler("jo@example.com", "pending", -1)
    provider.force_flush()


def _cpu_seconds(work: Callable[[], None]) -> float:
    """Of the whole process: every thread, in user and in kernel mode."""
    started = time.process_time()
    work()
    return time.process_time() - started


def _compare(destination: str, target: int, load: Load) -> None:
    with testing.capture() as captured:
        _run(load.steps, load.fails_every)
    spans = [(span.name, dict(span.attributes or {})) for span in captured.spans]
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(Encode()))
    both = partial(_guarded, load), partial(_bare, load, provider, spans)
    pairs = [[_cpu_seconds(work) for work in both] for _ in range(load.rounds)]
    provider.shutdown()
    guarded, bare = (
        statistics.median(times) / (load.steps * load.runs) * 1e6
        for times in zip(*pairs, strict=True)
    )
    report(
        f"The process's CPU time for a step, with {destination}, {load.name}",
        f"{guarded:.0f} µs, against {bare:.0f} µs for a bare span: {guarded / bare:.1f} times",
        f"{target} times",
        guarded <= target * bare,
    )


def step_cost(bench: Bench) -> None:
    os.environ["LUSSER_HOME"] = str(bench.folder / "agent")
    for load in LOADS:
        _compare("the spool", 2, load)
    with Lusser(bench.folder / "agent-collector") as server:
        before = server.runs()
        with mock.patch.dict(os.environ, LUSSER_URL=f"http://127.0.0.1:{server.port}"):
            for load in LOADS:
                _compare("a collector", 3, load)
        if (stored := server.runs() - before) != sum(load.runs * load.rounds for load in LOADS):
            raise AssertionError(f"The collector has only {stored} of the runs.")
    pairs = [[_cpu_seconds(partial(_run, steps)) for steps in (1000, 10_000)] for _ in range(5)]
    short, long = map(statistics.median, zip(*pairs, strict=True))
    report(
        "A run of 10,000 steps against one of 1,000, in the executor",
        f"{long:.2f} s against {short:.2f} s: {long / short:.1f} times",
        "12 times",
        long <= 12 * short,
    )


def import_time(bench: Bench) -> None:
    def time_of(modules: str) -> float:
        code = (
            f"from time import perf_counter as now; t = now(); import {modules}; print(now() - t)"
        )
        return float(subprocess.check_output([sys.executable, "-c", code], env=environment()))

    sdk = "opentelemetry.sdk.trace.export, opentelemetry.exporter.otlp.proto.http.trace_exporter"
    pairs = [(time_of("lusser"), time_of(sdk)) for _ in range(11)]
    ours, theirs = (statistics.median(times) * 1000 for times in zip(*pairs, strict=True))
    report(
        "`import lusser`",
        f"{ours:.0f} ms, against {theirs:.0f} ms for the SDK: {ours / theirs:.1f} times",
        "1.5 times",
        ours <= 1.5 * theirs,
    )
