"""Taking spans in: beside MLflow, one small request at a time, and from many agents at once."""

import statistics
import threading
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from benchmarks.speed import browser
from benchmarks.speed.conversations import make_conversations
from benchmarks.speed.load import Load, make_load, make_long_run
from benchmarks.speed.results import Bench, report, seconds
from benchmarks.speed.servers import EXPORTER_TIMEOUT, Lusser, MLflow, Server

SPANS = 100_000  # small ones
REAL_SPANS = 20_000


def rate(server: Server, load: Load, bodies: Iterable[bytes] | None = None) -> float:
    """Spans a second, from the first byte sent until a query counts all their runs."""
    expected = server.runs() + load.truth["runs"]
    started = time.perf_counter()
    server.send(bodies or load.bodies)
    if (found := server.runs()) != expected:
        raise AssertionError(f"{found} runs are stored, not {expected}.")
    return load.truth["spans"] / (time.perf_counter() - started)


def real_traffic(bench: Bench) -> None:
    loads = make_conversations(REAL_SPANS), make_conversations(2000)
    _beside_mlflow(bench, "conversations", *loads, times=15, disk=600)


def small_spans(bench: Bench) -> None:
    _beside_mlflow(bench, "small spans", make_load(SPANS), make_load(10_000), times=12, disk=300)


def _beside_mlflow(
    bench: Bench, name: str, load: Load, shorter: Load, times: int, disk: int
) -> None:
    """MLflow gets the shorter load, or it would need minutes."""
    ours, theirs = [], []
    for round in range(3):  # in turn, so that a change in the machine's pace hits both
        with Lusser(bench.folder / f"lusser {name} {round}") as lusser:
            speed = rate(lusser, load)
            lusser.check(load.truth + lusser.first.truth)
        ours.append((speed, lusser.start_seconds, lusser.disk_bytes() / load.truth["spans"]))
        if bench.mlflow:
            with MLflow(bench.folder / f"mlflow {name} {round}", bench.mlflow) as mlflow:
                speed = rate(mlflow, shorter)
            theirs.append(
                (speed, mlflow.start_seconds, mlflow.disk_bytes() / shorter.truth["spans"])
            )
    speed, start, used = map(statistics.median, zip(*ours, strict=True))
    sent = sum(map(len, load.bodies)) / load.truth["spans"]
    if not theirs:
        figures = f"{speed:,.0f}; {start:.1f} s; {used:.0f} B of {sent:,.0f} B sent"
        report(f"With {name}: spans a second; start; disk per span", figures)
        return
    peer_speed, peer_start, peer_used = map(statistics.median, zip(*theirs, strict=True))
    report(
        f"With {name}: spans a second, until their runs are queryable",
        f"{speed:,.0f} (MLflow {peer_speed:,.0f}): {speed / peer_speed:.1f} times",
        f"{times} times MLflow",
        speed >= times * peer_speed,
    )
    report(
        f"With {name}: disk per span",
        f"{used:.0f} B (MLflow {peer_used:,.0f} B), of {sent:,.0f} B sent",
        f"{disk} B",
        used <= disk,
    )
    report(
        "Start, until the first span is accepted",
        f"{start:.1f} s (MLflow {peer_start:.1f} s)",
        "a fifth of MLflow's",
        start <= peer_start / 5,
    )


def small_requests(bench: Bench) -> None:
    with Lusser(bench.folder / "small") as lusser, lusser.connect() as connection:
        waits = []
        for count, body in enumerate(make_load(3000, batch=10, at_once=1).bodies, 2):
            started = time.perf_counter()
            if lusser.post(connection, body) != 200 or lusser.runs() != count:
                raise AssertionError("A run was not there once its request was answered.")
            waits.append((time.perf_counter() - started) * 1000)
    p95 = statistics.quantiles(waits, n=20)[-1]
    report("One small request, from send to queryable, p95", f"{p95:.0f} ms", "100 ms", p95 <= 100)


def many_agents(bench: Bench, agents: int = 200, runs_each: int = 150) -> None:
    load = make_load(agents * runs_each * 10, batch=10, at_once=1)
    with Lusser(bench.folder / "agents", dashboard=True) as lusser:

        def agent(number: int) -> list[float]:
            """Each request's time; infinite for one that was refused or timed out."""
            waits = []
            with lusser.connect(EXPORTER_TIMEOUT) as connection:
                for body in load.bodies[number::agents]:
                    started = time.perf_counter()
                    try:
                        accepted = lusser.post(connection, body) == 200
                    except OSError:
                        accepted = False
                        connection.close()
                    waits.append(time.perf_counter() - started if accepted else float("inf"))
            return waits

        ready, done = threading.Event(), threading.Event()
        with ThreadPoolExecutor(agents + 1) as pool:
            visits = pool.submit(browser.keep_visiting, lusser.dashboard_url, ready, done)
            ready.wait(120)
            started = time.perf_counter()
            waits = [wait for each in pool.map(agent, range(agents)) for wait in each]
            took = time.perf_counter() - started
            done.set()
            pages = visits.result()
        lost = (load.truth + lusser.first.truth)["spans"] - lusser.found()["spans"]
    failed = waits.count(float("inf"))
    report(
        f"{agents} agents sending small batches at once, with the dashboard in use",
        f"{lost} spans lost; {failed} of {len(waits):,} requests refused or timed out, "
        f"the slowest {max(waits):.1f} s; {pages} pages loaded in those {took:.0f} s",
        "none lost, none timed out",
        not lost and not failed,
    )


def long_runs(bench: Bench) -> None:
    with Lusser(bench.folder / "long") as lusser:

        def time_of(steps: int, seed: int) -> float:
            bodies = make_long_run(steps, seed=steps + seed)
            return seconds(lambda: (lusser.send(bodies, connections=1), lusser.runs()))

        short, long = (
            statistics.median(time_of(n, seed) for seed in range(5)) for n in (1000, 10_000)
        )
    report(
        "A run of 10,000 steps against one of 1,000, in the collector",
        f"{long:.2f} s against {short:.2f} s: {long / short:.1f} times",
        "12 times",
        long <= 12 * short,
    )
