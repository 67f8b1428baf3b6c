"""A store of millions of spans, filled through the collector, and a large file."""

import json
import os
import subprocess
from collections import Counter

from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks.speed import browser
from benchmarks.speed.ingest import SPANS, rate
from benchmarks.speed.load import make_load
from benchmarks.speed.results import Bench, report, seconds, typical
from benchmarks.speed.servers import LUSSER, Lusser, environment
from lusser_collector import Filter, History

GB = 10**9


def large_store(bench: Bench) -> None:
    load, rounds = make_load(SPANS), max(bench.spans // SPANS, 1)
    stored = f"{rounds * SPANS / 1e6:g} million spans"
    with Lusser(bench.folder / "large") as lusser:
        for round in range(rounds):
            lusser.send(load.again(round))
        # Several rounds a side, so that each has its share of checkpoints; and in turn.
        full = empty = 0.0
        with Lusser(bench.folder / "empty") as fresh:
            for round in range(rounds, rounds + 5):
                full += SPANS / rate(lusser, load, load.again(round))
                empty += SPANS / rate(fresh, load, load.again(round))
        truth = Counter({name: count * (rounds + 5) for name, count in load.truth.items()})
        lusser.check(truth + lusser.first.truth)
        peak = lusser.peak_bytes()
    report(
        f"Spans a second with {stored} stored",
        f"{5 * SPANS / full:,.0f}, against {5 * SPANS / empty:,.0f} when empty: {empty / full:.0%}",
        "80%",
        empty / full >= 0.8,
    )
    report(f"The collector's peak memory at {stored}", f"{peak / 1e6:,.0f} MB", "1 GB", peak <= GB)
    disk = lusser.disk_bytes() / truth["spans"]
    report(f"Disk per span at {stored}", f"{disk:.0f} B", "300 B", disk <= 300)


def reading(bench: Bench) -> None:
    if not (bench.folder / "large").exists():
        large_store(bench)
    with Lusser(bench.folder / "large", dashboard=True) as lusser:
        history, at = lusser.history, f"At {lusser.runs() / 1e6:.2f} million runs"
        run_id = history.sql("select run_id from runs using sample 1")["run_id"][0].as_py()
        pages = browser.page_times(lusser.dashboard_url, run_id)
        for name, work, limit in (
            ("a page of flagged runs", lambda: history.runs(Filter(flagged=True)), 0.1),
            ("one run and its steps", lambda: (history.run(run_id), history.steps(run_id)), 0.1),
            ("the whole report", history.report, 2),
        ):
            took = typical(work)
            report(
                f"{at}: {name}", f"{took * 1000:,.0f} ms", f"{limit * 1000:,.0f} ms", took <= limit
            )
    listed = ", ".join(f"{name} {took:.1f} s" for name, took in pages.items())
    report(f"{at}: dashboard pages, in a browser", listed, "2 s", max(pages.values()) <= 2)


def large_file(bench: Bench) -> None:
    load, path, home = (
        make_load(10_000, batch=100),
        bench.folder / "spans.jsonl",
        bench.folder / "imported",
    )
    template = "".join(json.dumps(_as_json(body)) + "\n" for body in load.bodies)
    mark = ExportTraceServiceRequest.FromString(load.bodies[0])
    ending = mark.resource_spans[0].scope_spans[0].spans[0].trace_id[-6:].hex() + '"'
    rounds = -(-GB // len(template))
    with path.open("w") as file:
        for round in range(rounds):
            file.write(template.replace(ending, f'{round:012x}"'))
    usage = []

    def run() -> None:
        command = [*LUSSER, "import", str(path)]
        env = environment(LUSSER_HOME=str(home))
        child = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL)
        usage.extend(os.wait4(child.pid, 0))

    took = seconds(run)
    path.unlink()
    if usage[1] or History(home).count() != rounds * load.truth["runs"]:
        raise AssertionError("The file did not import whole.")
    peak = usage[2].ru_maxrss * 1024
    figure = f"{peak / 1e6:,.0f} MB; {rounds * 10_000:,} spans in {took:.0f} s"
    report("Importing a 1 GB JSON-lines file", figure, "1 GB of memory", peak < GB)


def _as_json(body: bytes) -> dict:
    request = ExportTraceServiceRequest.FromString(body)
    document = MessageToDict(request, use_integers_for_enums=True)
    spans = request.resource_spans[0].scope_spans[0].spans
    for span, plain in zip(
        spans, document["resourceSpans"][0]["scopeSpans"][0]["spans"], strict=True
    ):
        ids = {
            "traceId": span.trace_id,
            "spanId": span.span_id,
            "parentSpanId": span.parent_span_id,
        }
        plain.update({name: value.hex() for name, value in ids.items()})
    return document
