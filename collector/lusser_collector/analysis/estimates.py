"""How often the task really gets done, when only some runs have a verdict."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from lusser_collector.analysis import audit
from lusser_collector.analysis.filter import given
from lusser_collector.analysis.groups import Groups
from lusser_collector.analysis.selection import AUDIT_ORDER, FINISHED, Row, Selection
from lusser_collector.analysis.stats import Difference, wilson
from lusser_collector.analysis.tables import make_table
from lusser_collector.analysis.words import counted, interval, percent

# A sample of this size gives a margin of one point, so reading further gains little.
_LARGEST_SAMPLE = 10_000
# A verdict moves a run out of these selections, so the judged runs that remain are no sample.
_CHANGED_BY_VERDICTS = ("outcome", "unreviewed", "audit", "risky", "pattern")

_SAMPLE = ("success", "chance")
_COLUMNS: dict[str, Any] = {
    "finished": int,
    "unjudged": int,
    "ended_normally_share": float,
    "estimated_completion": float,
    "low": float,
    "high": float,
    "at_least": float,
    "at_most": float,
    "audited": int,
    "waiting": int,
    "verdicts_needed": int,
    "reading": str,
    "advice": str,
}


def estimate(selection: Selection, by: str | Sequence[str] = ()) -> pa.Table:
    groups = Groups(selection, by)
    rows = [groups.named(row) for row in estimates(selection, groups.keys)]
    return make_table(rows, **groups.columns | _COLUMNS)


def overall(selection: Selection) -> Row:
    return estimates(selection, {})[0]


def estimates(selection: Selection, keys: dict[str, str]) -> list[Row]:
    """A row for each group, whose `keys` map column names to expressions."""
    unfair = next((name for name in _CHANGED_BY_VERDICTS if name in given(selection.filter)), None)
    rows = selection.rows(_counts_and_samples_sql(selection.unjudged, keys))
    return [{name: row[name] for name in keys} | _figures(row, unfair) for row in rows]


def _counts_and_samples_sql(unjudged: str, keys: dict[str, str]) -> str:
    """Each group's `audit.Counts`, with `success` and `chance` of its first runs in audit order."""
    named = "".join(f"{sql} as {name}, " for name, sql in keys.items())
    names = "".join(f"{name}, " for name in keys)
    # Only groups that are partly judged need a sample, so the others' ids are never hashed. A
    # sample that is mostly unjudged supports nothing, which bounds how far the order is read.
    return f"""
        with finished_runs as not materialized (
            select {named}run_id,
                outcome = 'completed' or false_success as ended_normally,
                if({unjudged}, null, outcome = 'completed') as success,
                1 - coalesce(risk, 0.5)::double as chance
            from runs where {FINISHED}
        ),
        counts as materialized (
            select {names}count(*) as finished, count(*) filter (ended_normally) as ended_normally,
                count(*) filter (success is null) as unjudged,
                count(*) filter (success) as successes,
                coalesce(sum(chance) filter (ended_normally), 0) as chances,
                coalesce(sum(chance) filter (success is null), 0) as unjudged_chances
            from finished_runs group by all
        ),
        ends as (
            select row({names}0) as grouped, ended_normally - unjudged as judged,
                least({_LARGEST_SAMPLE}, 4 * judged + 200) / ended_normally as share,
                if(share < 1, printf('%012x', (share * 2 ** 48)::bigint), 'g') as sample_end
            from counts where unjudged > 0 and judged > 0
        ),
        samples as (
            select grouped, list(success order by place) as success,
                list(chance order by place) as chance
            from (
                select grouped, success, chance, sample_end, {AUDIT_ORDER} as place
                from finished_runs join ends on grouped = row({names}0) where ended_normally
            )
            where place < sample_end group by grouped
        )
        select counts.*, success, chance from counts left join samples on grouped = row({names}0)
        order by {names}finished"""


def _figures(sums: Row, unfair: str | None) -> Row:
    counts = audit.Counts(*(sums[name] for name in audit.Counts._fields))
    row: Row = dict.fromkeys(_COLUMNS) | {"finished": counts.finished, "unjudged": counts.unjudged}
    if not counts.finished:
        return row | {"reading": "No run has finished."}
    sampled = sums["success"] and not unfair
    success, chance = (np.array(sums[name] if sampled else (), float) for name in _SAMPLE)
    found = audit.estimate(counts, success, chance)
    row |= {
        "ended_normally_share": counts.ended_normally / counts.finished,
        "at_least": counts.at_least,
        "at_most": counts.at_most,
        "audited": found.audited if found else 0,
        "waiting": found.waiting if found else 0,
    }
    if found:
        row |= {"estimated_completion": found.rate, "low": found.low, "high": found.high}
    if found and found.high - found.low <= 2 * audit.TARGET_MARGIN + 1e-9:
        row["verdicts_needed"] = 0
    elif not unfair:
        row["verdicts_needed"] = audit.verdicts_needed(counts, success)
    return row | {"reading": _reading(row), "advice": _advice(row, unfair)}


def _reading(row: Row) -> str:
    rate, ends = percent(row["estimated_completion"]), interval(row["low"], row["high"])
    if row["estimated_completion"] is None:
        share = percent(row["ended_normally_share"])
        return f"{share} ended normally; whether they succeeded is unknown."
    if not row["unjudged"]:
        return f"{rate} succeeded. No run lacks a verdict, so this is a count."
    if row["audited"]:
        sample = counted(row["audited"], "run")
        return f"About {rate} succeeded (95% interval {ends}), from a random audit of {sample}."
    unjudged = counted(row["unjudged"], "unjudged run")
    return f"About {rate} succeeded: {ends}, depending on {unjudged}."


def _advice(row: Row, unfair: str | None) -> str | None:
    if unfair and row["estimated_completion"] is None:
        return f"A verdict changes which runs the filter `{unfair}` selects. Leave that filter out."
    if not row["verdicts_needed"]:
        return None
    advice = f"Judge the next {counted(row['verdicts_needed'], 'run')} of the audit"
    advice += f" to know the rate within ±{audit.TARGET_MARGIN * 100:g} points."
    if row["waiting"]:
        advice += " Until then, the interval allows for any result of the sample's"
        advice += f" {counted(row['waiting'], 'new or skipped run')}."
    return advice


def difference(base: Row, candidate: Row) -> Difference | None:
    """Of two agents' rates. Each side is a row of `estimates`, with its `effective_runs`."""
    if base["estimated_completion"] is None or candidate["estimated_completion"] is None:
        return None
    (base_down, base_up), (down, up) = _reach(base), _reach(candidate)
    # Errors of sampling partly cancel. The allowance for runs without a verdict does not.
    sampled = all(side["audited"] and not side["waiting"] for side in (base, candidate))
    below, above = (
        math.hypot(*pair) if sampled else sum(pair) for pair in ((down, base_up), (up, base_down))
    )
    change = candidate["estimated_completion"] - base["estimated_completion"]
    return Difference(change, change + (above - below) / 2, (above + below) / 2)


def _reach(side: Row) -> tuple[float, float]:
    """How far the agent's rate may lie below and above the estimate of its stored runs."""
    rate = side["estimated_completion"]
    low, high = wilson(rate, side["effective_runs"])
    return math.hypot(rate - side["low"], rate - low), math.hypot(side["high"] - rate, high - rate)
