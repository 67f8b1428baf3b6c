"""A million spans or runs, and single very large runs, at the default settings."""

import base64
import json
import random
import subprocess
import threading
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import duckdb

from benchmarks.speed.conversations import make_conversations, words
from benchmarks.speed.ingest import REAL_SPANS, rate
from benchmarks.speed.load import Trace, in_requests, make_load
from benchmarks.speed.results import Bench, report, seconds, typical
from benchmarks.speed.servers import LUSSER, Lusser, environment
from lusser_collector import Filter
from lusser_collector.store.database import FILE_NAME

GB = 10**9

_SEED_SPANS = 20_000


def real_million(bench: Bench) -> None:
    load, rounds = make_conversations(REAL_SPANS), max(bench.spans // 10 // REAL_SPANS, 1)
    truth = Counter({name: count * rounds for name, count in load.truth.items()})
    at = f"At {truth['spans'] / 1e6:.2g} million spans of conversations"
    with Lusser(bench.folder / "million") as lusser:
        took = sum(1 / rate(lusser, load, load.again(round)) for round in range(rounds))
        lusser.check(truth + lusser.first.truth)
        disk = lusser.disk_bytes() / truth["spans"]
        report(f"{at}: spans a second; disk per span", f"{rounds / took:,.0f}; {disk:.0f} B")
        history = lusser.history
        sql = "select max(run_id) as run_id from runs where total_steps > 6"
        run_id = history.sql(sql)["run_id"][0].as_py()
        sql = "select content from messages where run_id = ? and position = 2"
        phrase = Filter(search=history.sql(sql, [run_id])["content"][0].as_py()[-40:])
        if run_id not in history.runs(phrase)["run_id"].to_pylist():
            raise AssertionError("A search did not find its run.")
        opening = (history.run, history.steps, history.timeline)
        took = typical(lambda: [read(run_id) for read in opening])
        report(
            f"{at}: one run, its steps and its timeline",
            f"{took * 1000:.0f} ms",
            "200 ms",
            took <= 0.2,
        )
        took = typical(lambda: history.runs(phrase))
        report(f"{at}: a search", f"{took:.1f} s", "2 s", took <= 2)
        search = ["runs", "--search", phrase.search or ""]
        export = ["export", "--task", "task-1", "--output", str(bench.folder / "task-1.pb")]
        _every_command(at, lusser, run_id, search, ["report"], export)


def jaeger_search(bench: Bench) -> None:
    """Grafana's requests, each over the whole history of simulated runs with ten spans each."""
    home = bench.folder / "jaeger"
    if not home.exists():
        with Lusser(home) as lusser:
            lusser.send(make_load(min(_SEED_SPANS, bench.spans)).bodies)
            lusser.runs()
        _multiply(home, bench.spans // _SEED_SPANS)
        env = environment(LUSSER_HOME=str(home))
        subprocess.run([*LUSSER, "learn"], env=env, check=True, stdout=subprocess.DEVNULL)
    with Lusser(home) as lusser:
        at = f"At {lusser.runs() / 1e6:.2f} million runs, Jaeger's API"
        sql = "select run_id, trace_id, agent from runs order by started_at limit 1"
        [oldest] = lusser.history.sql(sql).to_pylist()

        def search(tags: dict[str, str], **more: str) -> str:
            given = {"service": oldest["agent"], "start": 1, "limit": 20, "tags": json.dumps(tags)}
            return f"traces?{urlencode(given | more)}"

        for name, path, count in (
            ("the newest 20", search({}), 20),
            ("failed runs", search({"lusser.outcome": "failed"}), 20),
            ("one operation", search({}, operation="execute_tool read_file"), 20),
            ("runs by their risk", search({"lusser.risk": ">0.5"}), 20),
            ("loops", search({"lusser.flags": "loop"}), 20),
            ("low confidence", search({"lusser.low_confidence": "true"}), 20),
            ("a tool's errors", search({"error": "true", "gen_ai.tool.name": "read_file"}), 20),
            ("the oldest run, by its id", search({"lusser.run.id": oldest["run_id"]}), 1),
            ("the oldest trace", f"traces/{oldest['trace_id']}", 1),
            ("a duration that no span has", search({}, minDuration="1h"), 0),
            ("an attribute that no span has", search({"gen_ai.tool.name": "nothing"}), 0),
        ):
            if len(_ask(lusser, path)) != count:
                raise AssertionError(f"A search for {name} did not find {count} traces.")
            took = typical(partial(_ask, lusser, path), 3)
            report(f"{at}: {name}", f"{took * 1000:,.0f} ms", "1 s", took <= 1)
        took = seconds(partial(_ask, lusser, "services"))
        report(f"{at}: the first list of services", f"{took:.1f} s")


def _ask(lusser: Lusser, path: str) -> Any:
    with lusser.connect() as connection:
        connection.request("GET", f"/api/{path}")
        return json.load(connection.getresponse())["data"]


def _multiply(home: Path, copies: int) -> None:
    """Copies the runs, steps and spans, an hour apart. No search reads a step's texts."""
    with duckdb.connect(home / FILE_NAME) as database:
        [(last,)] = database.sql("select last_batch from store.progress").fetchall()
        hours = f"({copies} - copy)"
        both = f"{last} + copy as batch, md5(trace_id || copy) as trace_id"
        run = f"md5(run_id || copy) as run_id, started_at - to_hours({hours}) as started_at"
        changes = {
            "spans": f"""start_ns - {hours} * {3600 * 10**9} as start_ns,
                end_ns - {hours} * {3600 * 10**9} as end_ns, md5(span_id || copy)[:16] as span_id,
                md5(parent_span_id || copy)[:16] as parent_span_id""",
            "steps": f"""{run}, md5(span_id || copy)[:16] as span_id,
                null as arguments, null as result_preview""",
            "runs": f"""{run}, {last} + copy as first_batch, [md5(trace_id || copy)] as trace_ids,
                last_span_at - to_hours({hours}) as last_span_at""",
        }
        for table, changed in changes.items():
            database.execute(f"create temp table seed_{table} as from store.{table}")
            for first in range(1, copies, 25):
                database.execute(f"""
                    insert into store.{table} select seed.* replace ({both}, {changed})
                    from range({first}, {min(first + 25, copies)}) as _(copy), seed_{table} as seed
                    order by copy""")
        newest = last + copies
        database.execute(
            f"update store.progress set last_batch = {newest}, derived_through = {newest}"
        )


def large_content(bench: Bench) -> None:
    rng = random.Random(1)
    document = words(rng, 200_000)
    runs = {
        "330 model calls with a new 1 MB screenshot each": (
            {
                "type": "blob",
                "mime_type": "image/png",
                "content": base64.b64encode(rng.randbytes(750_000)).decode(),
            }
            for _ in range(330)
        ),
        "660 model calls that repeat 1 MB of text": (
            {"type": "text", "content": document} for _ in range(660)
        ),
    }
    for name, parts in runs.items():
        with Lusser(bench.folder / name) as lusser:
            lusser.send(_one_run(rng, parts))
            sql = "select run_id from runs order by total_model_calls desc limit 1"
            _every_command(f"With {name}", lusser, lusser.history.sql(sql)["run_id"][0].as_py())
    _embeddings(bench)


def _one_run(rng: random.Random, parts: Iterator[dict[str, str]]) -> Iterator[bytes]:
    trace = Trace(rng, 10**18)
    for part in parts:
        trace.call_model(
            "stop", {"gen_ai.input.messages": json.dumps([{"role": "user", "parts": [part]}])}
        )
        if len(trace.spans) == 10:
            yield from in_requests(trace.spans, 10)
            trace.spans.clear()
    trace.end(done=True)
    yield from in_requests(trace.spans, 10)


def _embeddings(bench: Bench) -> None:
    trace = Trace(random.Random(1), 10**18)
    for _ in range(512):
        trace.call_model("stop")
        for name in ("embedding.0", "embedding.1"):
            values = [{"double_value": trace.rng.gauss()} for _ in range(1536)]
            trace.spans[-1].attributes.add(key=name, value={"array_value": {"values": values}})
    large, small = in_requests(trace.spans, 512), make_load(300, batch=1).bodies
    with Lusser(bench.folder / "embeddings") as lusser:
        took, waits = [], []
        sending = threading.Thread(target=lambda: took.append(seconds(lambda: lusser.send(large))))
        sending.start()
        while sending.is_alive() and small:
            waits.append(seconds(lambda: lusser.send([small.pop()], connections=1)))
        sending.join()
    figure = f"{took[0]:.1f} s; another agent's span waited at most {max(waits):.1f} s"
    report("512 spans with two embeddings each, in one request", figure, "2 s", took[0] <= 2)


def _every_command(at: str, lusser: Lusser, run_id: str, *more: list[str]) -> None:
    """Each must succeed. The collector does the work, so its memory is measured afterwards."""
    outside = lusser.folder.with_name(f"{lusser.folder.name} copies")
    outside.mkdir()
    commands = [
        *more,
        ["show", run_id, "--full"],
        ["export", run_id, "--output", str(outside / "run.json")],
        ["backup", str(outside / "backup")],
        ["rebuild"],
        ["archive", "--older-than", "0s"],
        ["show", run_id],
        ["prune", "--run", run_id],
        ["status"],
    ]
    env, times = environment(LUSSER_HOME=str(lusser.folder)), []
    report(
        f"{at}: the collector's peak memory",
        f"{lusser.peak_bytes() / 1e6:,.0f} MB",
        "1 GB",
        lusser.peak_bytes() <= GB,
    )
    for command in commands:
        took = seconds(
            lambda it=command: subprocess.run(
                [*LUSSER, *it], env=env, check=True, stdout=subprocess.DEVNULL
            )
        )
        times.append(f"{command[0]} {took:.0f} s ({lusser.peak_bytes() / 1e6:,.0f} MB)")
    report(
        f"{at}: commands, and the peak after each",
        ", ".join(times),
        "1 GB",
        lusser.peak_bytes() <= GB,
    )
