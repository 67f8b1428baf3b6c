"""What a measurement is given, and how it reports."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Bench:
    folder: Path
    mlflow: Path | None
    spans: int  # in the large store


def report(measure: str, figure: str, target: str = "", met: bool | None = None) -> None:
    verdict = {True: "met", False: "**missed**", None: ""}[met]
    print(f"| {measure} | {figure} | {target} | {verdict} |", flush=True)


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def typical(work: Callable[[], object], times: int = 5) -> float:
    """The median, in seconds."""
    return statistics.median(seconds(work) for _ in range(times))
