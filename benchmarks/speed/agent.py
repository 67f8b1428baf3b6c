"""What Lusser costs the agent."""

import os
import statistics
import subprocess
import sys
import time
from typing import Any, Literal

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

import lusser
from benchmarks.speed.results import Bench, report, seconds
from benchmarks.speed.servers import environment
from lusser import testing

STEPS = 1000


@lusser.tool(safe_to_retry=True)
def search_orders(email: str, status: Literal["pending", "shipped"], page: int = 0) -> list[str]:
    """Find a customer's orders by e-mail address and fulfilment status."""
    return [f"A-{page}"]


class Discard(SpanExporter):
    def export(self, spans: Any) -> SpanExportResult:
        return SpanExportResult.SUCCESS


def _run(steps: int) -> tuple[float, float]:
    """CPU seconds a step in this thread, and the seconds that leaving the run takes."""
    with lusser.Executor([search_orders]).run("bench", budget=lusser.Budget(max_calls=None)) as run:
        started = time.thread_time()
        for page in range(steps):
            arguments = {"email": "jo@example.com", "status": "pending", "page": page}
            if not run.call("search_orders", arguments, confidence=0.9).ok:
                raise AssertionError("A step failed.")
        each, left = (time.thread_time() - started) / steps, time.perf_counter()
    return each, time.perf_counter() - left


def _bare(attributes: dict[str, Any]) -> float:
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(Discard()))
    tracer = provider.get_tracer("bare")
    with tracer.start_as_current_span("run"):
        started = time.thread_time()
        for _ in range(STEPS):
            with tracer.start_as_current_span("execute_tool search_orders", attributes=attributes):
                pass
        each = (time.thread_time() - started) / STEPS
    provider.shutdown()
    return each


def step_cost(bench: Bench) -> None:
    os.environ["LUSSER_HOME"] = str(bench.folder / "agent")
    with testing.capture() as captured:
        _run(1)
    attributes = dict(captured.spans[0].attributes or {})
    pairs = [(_run(STEPS)[0], _bare(attributes)) for _ in range(15)]
    guarded, bare = (statistics.median(times) * 1e6 for times in zip(*pairs, strict=True))
    report(
        "A guarded, redacted step: CPU time in the agent's thread",
        f"{guarded:.0f} µs, against {bare:.0f} µs for a bare span: {guarded / bare:.1f} times",
        "2.5 times",
        guarded <= 2.5 * bare,
    )
    flush = statistics.median(_run(10)[1] for _ in range(100))
    report("Leaving a run of ten steps, with its flush to the spool", f"{flush * 1000:.1f} ms")
    pairs = [(seconds(lambda: _run(1000)), seconds(lambda: _run(10_000))) for _ in range(5)]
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
