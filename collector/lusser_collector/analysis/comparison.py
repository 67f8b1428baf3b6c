"""Is the candidate better than the base?

If two or more shared tasks hold at least half of one side's runs, the interval is a t interval on
the tasks' differences. The other runs are then left out, with a warning. Past 50,000 tasks, a
sample of that many is paired. If all the differences are equal, or tasks are not paired, the
interval is Agresti and Caffo's. Unpaired sides count as their effective number of runs.

The comparison of estimates pairs no tasks. Its interval combines each side's audit interval with
that side's Wilson interval.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa

from lusser_collector.analysis import estimates, score_changes
from lusser_collector.analysis.changes import COLUMNS as CHANGE_COLUMNS
from lusser_collector.analysis.changes import changes
from lusser_collector.analysis.completion import overall
from lusser_collector.analysis.filter import read_time
from lusser_collector.analysis.selection import FINISHED, Row, Selection
from lusser_collector.analysis.stats import Difference, paired, unpaired
from lusser_collector.analysis.tables import make_table, records
from lusser_collector.analysis.values import why_empty
from lusser_collector.analysis.words import listed
from lusser_collector.errors import BadInput

MOST_TASKS = 50_000
_VERIFIED_GAP = 0.10

_SIDE: dict[str, Any] = {
    "finished": int,
    "completed": int,
    "completion_rate": float,
    "low": float,
    "high": float,
    "verified_share": float,
    "cost_per_run_usd": float,
    "cost_per_completed_usd": float,
    "p50_ms": float,
    "p95_ms": float,
}
_SIDES = ("base", "candidate")
_COUNTS = [f"{side}_{count}" for side in _SIDES for count in ("completed", "finished")]
_COLUMNS: dict[str, Any] = {
    "result": str,
    "difference": float,
    "low": float,
    "high": float,
    "paired_tasks": int,
    "tasks_won": int,
    "tasks_lost": int,
    "more_runs_needed": int,
    "smallest_visible_drop": float,
    "cost_change": float,
    "latency_change": float,
    **{f"{side}_{name}": kind for side in _SIDES for name, kind in _SIDE.items()},
    "estimated_result": str,
    **{f"estimated_{name}": float for name in ("difference", "low", "high")},
    **{f"{side}_estimated_completion": float for side in _SIDES},
    "warnings": list[str],
    "changed_tasks": records(task=str, change=float, **dict.fromkeys(_COUNTS, int)),
    "changes": records(**CHANGE_COLUMNS),
    "scores": records(**score_changes.COLUMNS),
}


def compare(base: Selection, candidate: Selection) -> pa.Table:
    for name, selection in zip(_SIDES, (base, candidate), strict=True):
        if not overall(selection)["finished"]:
            raise BadInput(why_empty(selection) or f"No {name} run has finished. Wait for some.")
    before, after = summarise(base), summarise(candidate)
    row: Row = compare_summaries(before, after)
    row |= {
        "cost_change": _growth(before["cost_per_run_usd"], after["cost_per_run_usd"]),
        "latency_change": _growth(before["p50_ms"], after["p50_ms"]),
        "changes": changes(base, candidate),
        "scores": score_changes.score_changes(base, candidate),
    }
    if agents := _mixed_agents(base, candidate):
        row["warnings"].insert(
            0,
            f"These runs are of {len(agents):,} agents ({listed(agents, 5)}), so the difference "
            "may lie between agents and not between versions. Choose one with --agent.",
        )
    if both := _on_both_sides(base, candidate):
        row["warnings"].append(
            f"Runs counted on both sides, which shrinks the difference: {both:,}. Keep them apart."
        )
    for side, summary in zip(_SIDES, (before, after), strict=True):
        row |= {f"{side}_{name}": summary[name] for name in _SIDE}
    estimated = (before | estimates.overall(base), after | estimates.overall(candidate))
    return make_table([row | _estimated(row, *estimated)], **_COLUMNS)


def _estimated(compared: Row, base: Row, candidate: Row) -> Row:
    """The same comparison by the estimates. With every run judged, it is the one already made."""
    names = ("result", "difference", "low", "high")
    figures = {name: compared[name] for name in names}
    if base["unjudged"] or candidate["unjudged"]:
        found = estimates.difference(base, candidate)
        values = (found.result, found.estimate, found.low, found.high) if found else ()
        figures = dict(zip(names, values, strict=False))
    return {f"estimated_{name}": value for name, value in figures.items()} | {
        "base_estimated_completion": base["estimated_completion"],
        "candidate_estimated_completion": candidate["estimated_completion"],
    }


def _mixed_agents(base: Selection, candidate: Selection) -> list[str]:
    """The agents in the comparison, if there are several and the caller did not name them."""
    if base.filter.agent and candidate.filter.agent:
        return []
    sql = f"select distinct agent from runs where {FINISHED}"
    agents = {row["agent"] or "no name" for side in (base, candidate) for row in side.rows(sql)}
    return sorted(agents) if len(agents) > 1 else []


def _on_both_sides(base: Selection, candidate: Selection) -> int:
    """How many finished runs two sides share when they differ only in their windows."""
    sides = base.filter, candidate.filter
    if replace(sides[0], since=None, until=None) != replace(sides[1], since=None, until=None):
        return 0
    since = max(filter(None, (read_time(side.since) for side in sides)), default=None)
    until = min(filter(None, (read_time(side.until) for side in sides)), default=None)
    if since and until and since >= until:
        return 0
    shared = Selection(base.connection, replace(base.filter, since=since, until=until))
    return int(overall(shared)["finished"])


def summarise(selection: Selection) -> Row:
    """One side of a comparison."""
    usage = selection.row(f"""
        select avg(cost_usd) as cost_per_run_usd, count(*) - count(cost_usd) as unpriced,
            quantile_cont(duration_ms, 0.5) as p50_ms, quantile_cont(duration_ms, 0.95) as p95_ms
        from runs where {FINISHED}""")
    return outcomes(selection) | usage


def outcomes(selection: Selection) -> Row:
    """What `compare_summaries` needs. `by_task` maps a task to its completed and finished runs."""
    # Past the limit, the hash picks the same tasks on both sides, and without bias.
    tasks = selection.rows(f"""
        select task, count(*) filter (outcome = 'completed') as completed, count(*) as finished
        from runs where {FINISHED} and task is not null
        group by task order by hash(task) limit {MOST_TASKS}""")
    by_task = {row["task"]: (row["completed"], row["finished"]) for row in tasks}
    return overall(selection) | {"by_task": dict(sorted(by_task.items()))}


def compare_summaries(base: Mapping[str, Any], candidate: Mapping[str, Any]) -> Row:
    """Compare two summaries, each of at least one finished run."""
    shared = {
        task: (*counts, *candidate["by_task"][task])
        for task, counts in base["by_task"].items()
        if task in candidate["by_task"]
    }
    base_runs, runs = (sum(counts[side] for counts in shared.values()) for side in (1, 3))
    # Pairing drops runs of unpaired tasks, so it is used only if it keeps most of one side.
    pair = (
        len(shared) > 1 and max(base_runs / base["finished"], runs / candidate["finished"]) >= 0.5
    )
    if pair:
        difference, used = paired(shared.values()), base_runs + runs
    else:
        difference, used = _unpaired(base, candidate), base["finished"] + candidate["finished"]
    changed = _changed_tasks(shared)
    return {
        "result": difference.result,
        "difference": difference.estimate,
        "low": difference.low,
        "high": difference.high,
        "paired_tasks": len(shared) if pair else 0,
        "tasks_won": sum(task["change"] > 0 for task in changed),
        "tasks_lost": sum(task["change"] < 0 for task in changed),
        "more_runs_needed": difference.more_needed(used),
        "smallest_visible_drop": min(1.0, difference.margin),
        "warnings": _warnings(base, candidate, used),
        "changed_tasks": changed,
    }


def _unpaired(base: Mapping[str, Any], candidate: Mapping[str, Any]) -> Difference:
    return unpaired(
        base["completion_rate"],
        base["effective_runs"],
        candidate["completion_rate"],
        candidate["effective_runs"],
    )


def _changed_tasks(shared: Mapping[str, tuple[int, int, int, int]]) -> list[Row]:
    rows: list[Row] = [
        {"task": task, "change": counts[2] / counts[3] - counts[0] / counts[1]}
        | dict(zip(_COUNTS, counts, strict=True))
        for task, counts in shared.items()
    ]
    changed = [row for row in rows if row["change"]]
    return sorted(changed, key=lambda row: (row["change"] > 0, -abs(row["change"])))


def _growth(before: float | None, after: float | None) -> float | None:
    return after / before - 1 if before and after is not None else None


def _warnings(base: Mapping[str, Any], candidate: Mapping[str, Any], used: int) -> list[str]:
    warnings = []
    before, after = base["verified_share"], candidate["verified_share"]
    if abs(before - after) > _VERIFIED_GAP:
        warnings.append(
            f"The verified share differs: {before:.0%} of the base's runs, {after:.0%} of the "
            "candidate's. A run without a verdict counts as completed if it ends normally."
        )
    elif not before and not after:
        warnings.append("No run is verified, so this compares finishing, not succeeding.")
    if unused := base["finished"] + candidate["finished"] - used:
        warnings.append(f"Runs left out, as the other side has none of their task: {unused:,}.")
    return warnings
