"""Taking spans in: beside MLflow, one small request at a time, and from many agents at once."""

import statistics
import threading
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from benchmarks.speed import browser
from benchmarks.speed.load import make_load, make_long_run
from benchmarks.speed.results import Bench, report, seconds
from benchmarks.speed.servers import EXPORTER_TIMEOUT, Lusser, MLflow, Server

SPANS = 100_000
PEER_SPANS = 10_000  # MLflow would need minutes for more


def rate(server: Server, bodies: Iterable[bytes], spans: int, connections: int = 2) -> float:
    """Spans a second, from the first byte sent until a query counts all their runs."""
    expected = server.runs() + spans // 10
    started = time.perf_counter()
    server.send(bodies, connections)
    if (found := server.runs()) != expected:
        raise AssertionError(f"{found} runs are stored, not {expected}.")
    return spans / (time.perf_counter() - started)


def beside_mlflow(bench: Bench) -> None:
    load, ours, theirs = make_load(SPANS), [], []
    small = make_load(PEER_SPANS)
    for round in range(3):  # in turn, so that a change in the machine's pace hits both
        with Lusser(bench.folder / f"lusser-{round}") as lusser:
            speed = rate(lusser, load.bodies, SPANS)
            lusser.check(load.truth + lusser.first.truth)
        ours.append((speed, lusser.start_seconds, lusser.disk_bytes() / SPANS))
        if bench.mlflow:
            with MLflow(bench.folder / f"mlflow-{round}", bench.mlflow) as mlflow:
                speed = rate(mlflow, small.bodies, PEER_SPANS)
            theirs.append((speed, mlflow.start_seconds, mlflow.disk_bytes() / PEER_SPANS))
    speed, start, disk = map(statistics.median, zip(*ours, strict=True))
    if not theirs:
        report("Spans a second; start; disk", f"{speed:,.0f}; {start:.1f} s; {disk:.0f} B")
        return
    peer_speed, peer_start, peer_disk = map(statistics.median, zip(*theirs, strict=True))
    report(
        "Spans a second, until their runs are queryable",
        f"{speed:,.0f} (MLflow {peer_speed:,.0f}): {speed / peer_speed:.1f} times",
        "30 times MLflow",
        speed >= 30 * peer_speed,
    )
    report(
        "Start, until the first span is accepted",
        f"{start:.1f} s (MLflow {peer_start:.1f} s)",
        "a fifth of MLflow's",
        start <= peer_start / 5,
    )
    report("Disk per span", f"{disk:.0f} B (MLflow {peer_disk:,.0f} B)", "300 B", disk <= 300)


def small_requests(bench: Bench) -> None:
    with Lusser(bench.folder / "small") as lusser, lusser.connect() as connection:
        waits = []
        for count, body in enumerate(make_load(3000, batch=10).bodies, 2):
            started = time.perf_counter()
            if lusser.post(connection, body) != 200 or lusser.runs() != count:
                raise AssertionError("A run was not there once its request was answered.")
            waits.append((time.perf_counter() - started) * 1000)
    p95 = statistics.quantiles(waits, n=20)[-1]
    report("One small request, from send to queryable, p95", f"{p95:.0f} ms", "100 ms", p95 <= 100)


def many_agents(bench: Bench, agents: int = 200, runs_each: int = 150) -> None:
    load = make_load(agents * runs_each * 10, batch=10)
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
