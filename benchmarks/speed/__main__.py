"""Measure Lusser beside MLflow, and print a Markdown table. Needs an idle Linux machine."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.speed import agent, async_runs, ingest, large, learning, million, proxy
from benchmarks.speed.results import Bench

MEASURES = {
    "real": ingest.real_traffic,
    "million": million.real_million,
    "jaeger": million.jaeger_search,
    "content": million.large_content,
    "mlflow": ingest.small_spans,
    "small": ingest.small_requests,
    "agents": ingest.many_agents,
    "long": ingest.long_runs,
    "step": agent.step_cost,
    "async": async_runs.async_runs,
    "proxy": proxy.proxy_cost,
    "import": agent.import_time,
    "large": large.large_store,
    "reading": large.reading,
    "file": large.large_file,
    "learning": learning.learning,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--only", nargs="+", choices=MEASURES, default=[*MEASURES])
parser.add_argument("--mlflow", type=Path, help="the mlflow program, in an environment of its own")
parser.add_argument("--spans", type=int, default=10_000_000, help="the size of the large store")
parser.add_argument("--keep", type=Path, help="work in this new folder, and leave it there")
options = parser.parse_args()

with tempfile.TemporaryDirectory(prefix="lusser-bench-") as scratch:
    folder = (options.keep or Path(scratch)).absolute()
    folder.mkdir(exist_ok=True)
    bench = Bench(folder, options.mlflow and options.mlflow.absolute(), options.spans)
    print("| Measure | Figure | Target | |\n|---|---|---|---|", flush=True)
    for name in options.only:
        MEASURES[name](bench)
