"""Learning risk at a million runs: simulated conversations, whose runs are multiplied in SQL."""

import subprocess
import threading
import time
from pathlib import Path

import duckdb

from benchmarks.speed.conversations import make_conversations
from benchmarks.speed.results import Bench, report, seconds
from benchmarks.speed.servers import LUSSER, Lusser, environment
from lusser_collector.store.database import FILE_NAME

GB = 10**9

_SEED_SPANS = 30_000
_JUDGED = 3000
# It names no public column of risk, so asking does not make the collector score anything.
_UNSCORED = "select count(*) - count(risk_fit) as n from store.runs"


def learning(bench: Bench) -> None:
    home = bench.folder / "learning"
    with Lusser(home) as lusser:
        lusser.send(make_conversations(min(_SEED_SPANS, bench.spans)).bodies)
        lusser.runs()
    runs = _multiply(home, bench.spans // 10)
    at, sizes = f"At {runs:,} runs with {min(_JUDGED, runs // 2):,} verdicts", []
    with Lusser(home) as lusser:
        _wait_until_scored(lusser)
        sizes.append(lusser.disk_bytes())

        def learn() -> None:
            env = environment(LUSSER_HOME=str(home))
            subprocess.run([*LUSSER, "learn"], env=env, check=True, stdout=subprocess.DEVNULL)

        took = seconds(learn)
        report(f"{at}: `lusser learn`", f"{took:.0f} s", "120 s", took <= 120)
        idle = _delay(lusser, seed=2)
        again = threading.Thread(target=learn)
        again.start()
        time.sleep(min(took / 4, 5))
        busy = _delay(lusser, seed=3)
        again.join()
        figure = f"{idle:.0f} s; {busy:.0f} s during `lusser learn`"
        report(f"{at}: until a new run has its risk", figure, "60 s", max(idle, busy) <= 60)
        peak = lusser.peak_bytes()
    report(f"{at}: the collector's peak memory", f"{peak / 1e6:,.0f} MB", "1 GB", peak <= GB)
    sizes.append(lusser.disk_bytes())
    figure = " and ".join(f"{size / runs:.0f} B" for size in sizes)
    report(f"{at}: disk per run, after scoring once and three times", figure)


def _multiply(home: Path, wanted: int) -> int:
    """Only rows of `runs` are copied, as learning reads no other table. Returns their number."""
    with duckdb.connect(home / FILE_NAME) as database:
        [(seed, last)] = database.sql("select count(*), max(batch) from store.runs").fetchall()
        copies = max(wanted // seed, 1)
        database.execute(f"""
            insert into store.runs select seed.* replace (
                {last} + copy as batch, md5(run_id || copy) as run_id,
                started_at - to_minutes(copy) as started_at
            ) from range(1, {copies}) as _(copy), store.runs as seed order by copy;
            update store.runs set risk_fit = null, verdict_source = null, reported_success = null;
            update store.runs set verdict_source = 'person' where run_id in (
                select run_id from store.runs order by run_id
                limit {min(_JUDGED, seed * copies // 2)});
            update store.progress set
                last_batch = last_batch + {copies}, derived_through = last_batch + {copies}""")
    return seed * copies


def _delay(lusser: Lusser, seed: int) -> float:
    """The seconds from sending a run until the collector has scored it by itself."""
    lusser.send(make_conversations(1, seed=seed).bodies)
    return seconds(lambda: _wait_until_scored(lusser))


def _wait_until_scored(lusser: Lusser) -> None:
    deadline = time.monotonic() + 900
    while lusser.history.sql(_UNSCORED)["n"][0].as_py():
        if time.monotonic() > deadline:
            raise AssertionError("The collector did not score its runs in 15 minutes.")
        time.sleep(0.5)
