"""What 500 runs at once cost an async server: its event loop's lag, threads and round trips."""

import asyncio
import json
import statistics
import subprocess
import sys
import threading
import time
from collections import Counter
from typing import Any
from uuid import uuid4

import lusser
from benchmarks.speed.results import Bench, report
from scripts import local_postgres

RUNS = 500
REPEATS = 5
TICK_SECONDS = 0.005


async def serve(ledger: str, runs: int) -> dict[str, float]:
    """All runs start in the same instant. Every second one has a `run_id`."""
    paid = []
    failures: Counter[str] = Counter()

    @lusser.tool(irreversible=True)
    async def refund(order: str) -> str:
        """Give the money for one order back."""
        await asyncio.sleep(0.05)
        paid.append(order)
        return "refunded"

    async def approve(request: lusser.Approval) -> bool:
        return True

    executor = lusser.Executor([refund], approver=approve, ledger=ledger)

    async def handle(number: int) -> None:
        async with executor.run("support", run_id=uuid4().hex if number % 2 else None) as run:
            step = await run.acall("refund", {"order": str(number)})
            if not step.ok:
                failures[step.observation] += 1
            await run.afinish(success=step.ok)

    await handle(-1)  # A server's first run also imports modules and creates the tables.
    started, lag, threads = time.perf_counter(), 0.0, 0
    serving = asyncio.gather(*map(handle, range(runs)))
    while not serving.done():
        due = time.perf_counter() + TICK_SECONDS
        await asyncio.sleep(TICK_SECONDS)
        lag, threads = max(lag, time.perf_counter() - due), max(threads, threading.active_count())
    await serving
    if failures or sorted(map(int, paid)) != list(range(-1, runs)):
        why = "".join(f"\n{count} calls ended with {told}" for told, count in failures.items())
        raise AssertionError(f"{runs + 1} orders had {len(paid)} payments, not one each.{why}")
    return {"lag": lag, "threads": threads, "seconds": time.perf_counter() - started}


def async_runs(bench: Bench) -> None:
    _report(bench, "SQLite", str(bench.folder / "ledger.sqlite"))
    if not local_postgres.find_programs():
        report(f"{RUNS} async runs on PostgreSQL", "not measured: needs initdb and psycopg")
        return
    with local_postgres.cluster() as cluster:
        _report(bench, "PostgreSQL", cluster.url)
        with local_postgres.Proxy(cluster.url) as proxy:
            _in_new_process(bench, proxy.url)
        trips = len(proxy.requests) / (RUNS + 1)
        measure = "Round trips to PostgreSQL for one of those runs, from its start to its end"
        report(measure, f"{trips:.1f}", "under 20", trips < 20)


def _report(bench: Bench, name: str, ledger: str) -> None:
    results = [_in_new_process(bench, ledger) for _ in range(REPEATS)]
    lags = [result["lag"] * 1000 for result in results]
    seconds = statistics.median(result["seconds"] for result in results)
    report(
        f"{RUNS} async runs at once on {name}: the event loop's longest lag",
        f"{statistics.median(lags):.0f} ms, at worst {max(lags):.0f} ms; "
        f"{max(result['threads'] for result in results)} threads; all done in {seconds:.1f} s",
        "100 ms",
        max(lags) < 100,
    )


def _in_new_process(bench: Bench, ledger: str) -> Any:
    from benchmarks.speed.servers import environment  # The measured process needs no collector.

    command = [sys.executable, "-m", "benchmarks.speed.async_runs", ledger]
    settings = environment(LUSSER_HOME=str(bench.folder / "async"))
    return json.loads(subprocess.check_output(command, env=settings))


if __name__ == "__main__":
    print(json.dumps(asyncio.run(serve(sys.argv[1], RUNS))))
