"""Kill a loaded collector again and again, and check that it lost and doubled nothing.

    python scripts/kill_collector.py --kills 100

Agents send over HTTP and gRPC, and send a request again until it is acknowledged, as exporters
do. An acknowledged request is never sent again, so a lost one stays lost. Two of them send
requests that are large enough for a worker process, and every fourth kill waits for one to start.
Every fifth kill is followed by another during start-up, while the database is being recovered.
"""

import argparse
import itertools
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import grpc
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from lusser.rules import conventions
from lusser_collector.client import connect
from lusser_collector.client.remote import Client
from lusser_collector.errors import Unavailable
from lusser_collector.store.deriving.workers import MIN_BYTES

AGENTS = 6
WORKER_SECONDS = 2.5  # for one to start on a busy machine
EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
CHECK = """
    with
        kept as (
            select trace_id, count(*) as copies, count(distinct span_id) as spans
            from spans group by trace_id
        ),
        derived as (select trace_id, count(*) as steps from steps group by trace_id)
    select trace_id, copies, spans, steps, total_steps
    from kept left join derived using (trace_id) left join runs using (trace_id)
"""

Spans = list[dict[str, object]]
Request = tuple[Counter[str], bytes]  # with its spans by trace


class Agent:
    def __init__(self, requests: Iterator[Request]) -> None:
        self.acknowledged: Counter[str] = Counter()  # spans, by trace
        self.interrupted = 0
        self._requests = requests
        self._pending = next(self._requests)

    def send_until_it_fails(self, send: Callable[[bytes], object], alive: threading.Event) -> None:
        try:
            while True:
                self.send_one(send)
                alive.set()
        except (Unavailable, grpc.RpcError):
            self.interrupted += 1

    def send_one(self, send: Callable[[bytes], object]) -> None:
        spans, payload = self._pending
        send(payload)
        self.acknowledged.update(spans)
        self._pending = next(self._requests)


def half_runs(seed: int) -> Iterator[Request]:
    """So that kills also fall between the parts of a run."""
    for spans in runs(random.Random(seed)):
        yield request(spans[: len(spans) // 2])
        yield request(spans[len(spans) // 2 :])


def whole_runs(seed: int) -> Iterator[Request]:
    """Several at once, which a worker derives ahead of the writer."""
    held: Spans = []
    for spans in runs(random.Random(seed)):
        held += spans
        counts, payload = request(held)
        if len(counts) > 2 and len(payload) > MIN_BYTES:
            yield counts, payload
            held = []


def request(spans: Spans) -> Request:
    message = ExportTraceServiceRequest()
    [scope] = message.resource_spans.add(scope_spans=[{"spans": spans}]).scope_spans
    return Counter(span.trace_id.hex() for span in scope.spans), message.SerializeToString()


def runs(chance: random.Random) -> Iterator[Spans]:
    def span(number: int, attributes: dict[str, str]) -> dict[str, object]:
        return {
            "trace_id": trace_id,
            "span_id": number.to_bytes(8),
            "parent_span_id": (1).to_bytes(8) if number > 1 else b"",
            "name": attributes[conventions.OPERATION],
            "start_time_unix_nano": time.time_ns(),
            "end_time_unix_nano": time.time_ns(),
            "attributes": [
                {"key": key, "value": {"string_value": value}} for key, value in attributes.items()
            ],
        }

    call = {conventions.OPERATION: conventions.EXECUTE_TOOL, conventions.TOOL: "search"}
    while True:
        trace_id = chance.randbytes(16)
        spans = [
            span(number, call | {conventions.RESULT: chance.randbytes(100).hex()})
            for number in range(2, chance.randint(4, 200))
        ]
        yield [*spans, span(1, {conventions.OPERATION: conventions.INVOKE_AGENT})]


@contextmanager
def collector(home: Path) -> Iterator[subprocess.Popen[str]]:
    options = ["--no-dashboard", "--port", "0", "--grpc-port", "0", "--workers", "1"]
    own = {name: value for name, value in os.environ.items() if not name.startswith("LUSSER_")}
    with subprocess.Popen(
        [sys.executable, "-m", "lusser_cli", "serve", *options],
        env=own | {"LUSSER_HOME": str(home)},
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def load_and_kill(home: Path, agents: list[Agent], seconds: float) -> None:
    alive = threading.Event()
    with ThreadPoolExecutor(len(agents)) as pool, collector(home) as process:
        assert process.stdout
        lines = itertools.islice(process.stdout, 2)
        http_url, grpc_url = (line.split()[1] for line in lines)
        client = Client(http_url)
        channel = grpc.insecure_channel(urlsplit(grpc_url).netloc, [("grpc.enable_http_proxy", 0)])
        export: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(EXPORT)
        senders: list[Callable[[bytes], object]] = [lambda it: client.ingest([it]), export]
        sending = [
            pool.submit(agent.send_until_it_fails, senders[number % 2], alive)
            for number, agent in enumerate(agents)
        ]
        if not alive.wait(120):
            sys.exit("The collector acknowledged nothing after a restart.")
        time.sleep(seconds)
    channel.close()
    for each in sending:
        each.result()


def count_faults(home: Path, agents: list[Agent]) -> Counter[str]:
    with connect(home) as connection:
        for agent in agents:  # the last interrupted requests, so that the counts must be exact
            agent.send_one(lambda payload: connection.ingest([payload]))
        sent = sum((agent.acknowledged for agent in agents), Counter[str]())
        rows = connection.query(CHECK, max_rows=2 * len(sent)).to_pylist()
    kept = Counter({row["trace_id"]: row["spans"] for row in rows})
    return Counter(
        {
            "spans lost": (sent - kept).total(),
            "spans doubled": sum(row["copies"] for row in rows) - kept.total(),
            "spans never sent": (kept - sent).total(),
            "wrong summaries": sum(
                # A run's last half holds its root, which is not a step.
                row["total_steps"] != row["steps"] or row["spans"] - (row["steps"] or 0) > 1
                for row in rows
            ),
        }
    )


def main() -> int:
    parser = argparse.ArgumentParser(description="Kill a loaded collector, and count what is lost.")
    parser.add_argument("--kills", type=int, default=100)
    kills = parser.parse_args().kills
    chance = random.Random(0)
    agents = [Agent(whole_runs(seed) if seed < 2 else half_runs(seed)) for seed in range(AGENTS)]
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        for kill in range(kills):
            load_and_kill(home, agents, chance.uniform(0, 0.8) + WORKER_SECONDS * (kill % 4 == 3))
            if kill % 5 == 0:
                with collector(home):
                    time.sleep(chance.uniform(0.3, 1.2))
        faults = count_faults(home, agents)
    spans = sum(agent.acknowledged.total() for agent in agents)
    interrupted = sum(agent.interrupted for agent in agents)
    print(f"{kills} kills under load, {interrupted} requests cut off, {spans:,} spans acknowledged")
    for fault, count in faults.items():
        print(f"{fault}: {count}")
    return 1 if faults.total() else 0


if __name__ == "__main__":
    sys.exit(main())
