"""python -m benchmarks.small_model FOLDER"""

import argparse
import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.small_model import MODEL, arms
from benchmarks.small_model.batching import Batcher


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure the runtime on a real small model.")
    parser.add_argument("folder", type=Path, help="for the model's answers and the runs")
    parser.add_argument("--model", default=MODEL)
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
    _lusser("compare repair-off repair-on")
    _lusser("report --agent repair --only repairs --by version")

    for arm in arms.CHOICES:
        await arms.choice(batcher, arm)
    _lusser("compare flat-5 flat-20")
    _lusser("compare flat-20 routed-20")
    _lusser("compare flat-20 forwarded-20")

    for source in arms.SOURCES:
        await arms.confidence(batcher, tasks, source)
    _lusser("report --agent confidence --only confidence")


def _lusser(command: str) -> None:
    print(f"\n$ lusser {command}", flush=True)
    subprocess.run([sys.executable, "-m", "lusser_cli", *command.split()], check=True)


if __name__ == "__main__":
    main()
