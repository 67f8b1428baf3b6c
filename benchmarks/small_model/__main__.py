"""python -m benchmarks.small_model FOLDER"""

import argparse
import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.small_model import arms
from benchmarks.small_model.batching import Batcher
from lusser_cli.output import print_table
from lusser_collector import Filter, History


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure the runtime on a real small model.")
    parser.add_argument("folder", type=Path, help="for the model's answers and the runs")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--tasks", type=int, default=64)
    parser.add_argument("--threads", type=int, default=1)
    given = parser.parse_args()

    import torch

    from benchmarks.small_model.generation import Generator

    torch.set_num_threads(given.threads)
    home = given.folder / "small-model-runs"
    shutil.rmtree(home, ignore_errors=True)  # They are made again from the answers that are kept.
    given.folder.mkdir(parents=True, exist_ok=True)
    for name in [name for name in os.environ if name.startswith(("LUSSER_", "OTEL_"))]:
        del os.environ[name]
    os.environ["LUSSER_HOME"] = str(home)
    batcher = Batcher(given.model, Generator(given.model).generate, given.folder / "answers.jsonl")
    asyncio.run(measure(batcher, given.tasks))


async def measure(batcher: Batcher, tasks: int) -> None:
    for on in (False, True):
        await arms.repair(batcher, tasks, on)
    _compare("repair-off", "repair-on")
    print_table(History().repairs(Filter(agent="repair"), by="version"), "table")

    for arm in arms.CHOICES:
        await arms.choice(batcher, arm)
    _compare("flat-5", "flat-20")
    _compare("flat-20", "routed-20")

    for source in arms.SOURCES:
        await arms.confidence(batcher, tasks, source)
    rated = History().confidence(Filter(agent="confidence"))
    print_table(rated.select(["predicts", "source", "cases", "failures", "auroc"]), "table")


def _compare(base: str, candidate: str) -> None:
    print(f"\n$ lusser compare {base} {candidate}", flush=True)
    subprocess.run([sys.executable, "-m", "lusser_cli", "compare", base, candidate], check=True)


if __name__ == "__main__":
    main()
