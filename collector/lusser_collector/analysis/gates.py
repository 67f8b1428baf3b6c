"""Floors and ceilings that a set of runs must keep."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from lusser_collector.analysis import estimates
from lusser_collector.analysis.baselines import read_baseline
from lusser_collector.analysis.comparison import compare_summaries, summarise
from lusser_collector.analysis.score_gates import Limits, score_gates
from lusser_collector.analysis.selection import Row, Selection
from lusser_collector.analysis.tables import make_table
from lusser_collector.analysis.values import why_empty
from lusser_collector.analysis.words import (
    counted,
    dollars,
    duration,
    interval,
    listed,
    percent,
    points,
)
from lusser_collector.errors import BadInput

# gate: (its setting, the figure that it bounds, how to write that, what it is)
_BOUNDS = {
    "completion": ("min_completion", "completion_rate", percent, "completed"),
    "verified": ("min_verified", "verified_share", percent, "have a verdict"),
    "flagged": ("max_flagged", "flagged_share", percent, "are flagged"),
    "cost": ("max_cost_usd", "cost_per_run_usd", dollars, "a run, on average"),
    "latency": ("max_latency_ms", "p95_ms", duration, "a run, at the 95th percentile"),
}


@dataclass(frozen=True)
class Gates:
    min_runs: int
    min_completion: float | None
    min_verified: float | None
    max_flagged: float | None
    max_cost_usd: float | None
    max_latency_ms: float | None
    baseline: Path | None
    strict: bool
    allow_unfinished: bool
    min_estimated_completion: float | None
    min_score: Limits
    max_score: Limits

    def __post_init__(self) -> None:
        settings = {setting: write for setting, _, write, _ in _BOUNDS.values()}
        for setting, write in (settings | {"min_estimated_completion": percent}).items():
            limit = getattr(self, setting)
            if limit is not None and write is percent and not 0 <= limit <= 1:
                raise BadInput(f"{setting} is {limit:g}. Give a share from 0 to 1, such as 0.8.")
            if limit is not None and not limit >= 0:
                raise BadInput(f"{setting} is {limit:g}. Give a number of 0 or more.")


def check(selection: Selection, gates: Gates) -> pa.Table:
    baseline = read_baseline(gates.baseline) if gates.baseline else None
    summary = summarise(selection)
    rows = [_enough_runs(selection, summary, gates)]
    if not gates.allow_unfinished:
        rows.append(_all_finished(selection))
    if summary["finished"]:
        rows += _bounds(summary, gates)
        if gates.min_estimated_completion is not None:
            rows.append(_estimated(selection, gates.min_estimated_completion, gates.strict))
        rows += score_gates(
            selection, gates.min_score, gates.max_score, gates.strict, summary["runs"]
        )
        rows += _against(baseline, summary, gates) if baseline else ()
    return make_table(rows, gate=str, passed=bool, observed=float, limit=float, detail=str)


def _gate(gate: str, passed: bool, observed: float | None, limit: float, detail: str) -> Row:
    return {"gate": gate, "passed": passed, "observed": observed, "limit": limit, "detail": detail}


def _enough_runs(selection: Selection, summary: Row, gates: Gates) -> Row:
    finished, least = summary["finished"], max(1, gates.min_runs)
    detail = f"{finished:,} finished; at least {least:,} needed. {why_empty(selection) or ''}"
    return _gate("runs", finished >= least, finished, least, detail.strip())


def _all_finished(selection: Selection) -> Row:
    unfinished = selection.row("""
        select count(*) as runs, min(run_id, 3) as examples
        from runs where outcome in ('running', 'waiting')""")
    count = unfinished["runs"]
    detail = "No run is still running or waiting."
    if count:
        detail = f"{count:,} still running or waiting, such as {listed(unfinished['examples'])}."
        detail += " On live traffic, pass --allow-unfinished."
    return _gate("unfinished", not count, count, 0, detail)


def _bounds(summary: Row, gates: Gates) -> Iterator[Row]:
    for gate, (setting, figure, write, meaning) in _BOUNDS.items():
        limit, observed = getattr(gates, setting), summary[figure]
        if limit is None:
            continue
        if observed is None:  # a gate that cannot be measured must not look like one that held
            yield _gate(gate, False, None, limit, f"No run's {gate} is known.")
            continue
        is_floor = setting.startswith("min")
        passed = observed >= limit if is_floor else observed <= limit or _close(observed, limit)
        detail = f"{write(observed)} {meaning}"
        if gate == "completion":
            detail += f" ({interval(summary['low'], summary['high'])}"
            detail += f", {percent(summary['verified_share'])} verified)"
        detail += f"; the {'floor' if is_floor else 'ceiling'} is {write(limit)}."
        if gate == "completion" and passed and summary["low"] < limit:
            passed = not gates.strict
            detail += " The interval reaches below it."
        if gate == "cost" and summary["unpriced"]:
            detail += f" Left out: {counted(summary['unpriced'], 'run')} of unknown cost."
        yield _gate(gate, passed, observed, limit, detail)


def _estimated(selection: Selection, floor: float, strict: bool) -> Row:
    """Fails without an estimate, because runs that merely ended must not meet this floor."""
    row = estimates.overall(selection)
    rate = row["estimated_completion"]
    passed = rate is not None and rate >= floor
    sentences = [row["reading"], f"The floor is {percent(floor)}."]
    if passed and row["low"] < floor:
        passed = not strict
        sentences.append("The interval reaches below it.")
    detail = " ".join(filter(None, [*sentences, row["advice"]]))
    return _gate("estimated completion", passed, rate, floor, detail)


def _close(observed: float, limit: float) -> bool:
    """A mean of equal prices can come out a rounding error above them."""
    return observed - limit <= limit * 1e-9


def _against(baseline: Row, summary: Row, gates: Gates) -> Iterator[Row]:
    missing = sorted(baseline["by_task"].keys() - summary["by_task"].keys())
    detail = f"All {counted(len(baseline['by_task']), 'task')} of the baseline ran."
    if missing:
        detail = f"No finished run of {counted(len(missing), 'baseline task')}: {listed(missing)}."
    yield _gate("tasks", not missing, len(missing), 0, detail)

    compared = compare_summaries(baseline, summary)
    result = compared["result"]
    sentences = [
        f"{result.capitalize()}: {percent(summary['completion_rate'])} against "
        f"{percent(baseline['completion_rate'])}, {points(compared['difference'])} points "
        f"({points(compared['low'])} to {points(compared['high'])})."
    ]
    if lost := [task["task"] for task in compared["changed_tasks"] if task["change"] < 0]:
        counts = f"{compared['tasks_won']:,} won, {compared['tasks_lost']:,} lost"
        sentences.append(f"Tasks: {counts} ({listed(lost, 5)}).")
    if result == "cannot tell":
        drop = compared["smallest_visible_drop"] * 100
        sentences.append(f"The smallest drop that these runs could show is {drop:.1f} points.")
    passed = result == "better" or (result == "cannot tell" and not gates.strict)
    yield _gate(
        "baseline", passed, compared["difference"], 0, " ".join(sentences + compared["warnings"])
    )
