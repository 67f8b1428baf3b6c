"""What the scores of a set of runs say. Each run counts once, with the mean of its scores."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from lusser_collector.analysis.groups import Groups
from lusser_collector.analysis.selection import Row, Selection
from lusser_collector.analysis.stats import Z, effective_size, t_quantile, wilson
from lusser_collector.analysis.tables import make_table, records
from lusser_collector.common.records import SCORE_NUMBER
from lusser_collector.store.reading.lookups import SCORE_ERRORS

MOST_LABELS = 12  # of one score

_COLUMNS: dict[str, Any] = {
    "name": str,
    "kind": str,
    "runs": int,
    "mean": float,
    "low": float,
    "high": float,
    "labels": records(label=str, runs=int),
    "errors": int,
}
_FAILED_ON = f"""
    select distinct run_id, name from ({SCORE_ERRORS})
    anti join (from scores where latest) using (run_id, name)"""


def by_run(condition: str = "true") -> str:
    """The SQL for each run's number for each name. It is null for a score that has only labels."""
    return f"""
        select run_id, name, avg({SCORE_NUMBER}) as value, max(kind) as kind
        from scores where latest and {condition} group by all"""


def of_run(everything: Selection, run_id: str) -> pa.Table:
    sql = "from scores where run_id = $run order by step nulls first, name, scored_at desc"
    return everything.table(sql, run=run_id)


def errors_of_run(everything: Selection, run_id: str) -> list[Row]:
    """name, error: the last error of each scorer that has given the run no score."""
    sql = f"""
        select name, arg_max(error, scored_at) as error from ({SCORE_ERRORS})
        where run_id = $run and name not in (select name from scores where run_id = $run and latest)
        group by name order by name"""
    return everything.rows(sql, run=run_id)


def summary(selection: Selection, by: str | Sequence[str] = ()) -> pa.Table:
    groups = Groups(selection, by)
    rows = [
        {name: row[name] for name in (*_COLUMNS, *groups.keys)}
        for row in summaries(selection, groups.keys)
    ]
    return make_table(map(groups.named, rows), **groups.columns | _COLUMNS)


def summaries(selection: Selection, keys: Mapping[str, str] | None = None) -> list[Row]:
    """A row for each name in each group, with the sums that a comparison needs."""
    keys = keys or {}
    columns = ", ".join(["name", *keys])
    runs = ", ".join(["run_id", "task", *(f"{sql} as {key}" for key, sql in keys.items())])
    runs = f"(select {runs} from runs) using (run_id)"
    figures = selection.rows(f"""
        with tasks as (
            select {columns}, count(*) as runs, count(value) as n, sum(value) as total,
                sum(value * value) as squares, min(value) as least, max(value) as most,
                bool_and(value in (0, 1)) as is_binary, max(kind) as kind
            from ({by_run()}) join {runs} group by {columns}, task, if(task is null, run_id, null)
        )
        select {columns}, max(kind) as kind, sum(runs) as runs, sum(n) as finished,
            count(total) as tasks, sum(total) as completed, sum(total * total) as completed_squared,
            sum(n * n) as finished_squared, sum(n * total) as product, sum(squares) as squares,
            min(least) as least, max(most) as most, bool_and(is_binary) as is_binary
        from tasks group by all""")
    labels = selection.rows(f"""
        select {columns}, label, count(distinct run_id) as runs
        from (select run_id, name, label from scores where latest and label is not null) join {runs}
        group by {columns}, label
        qualify row_number() over (partition by {columns} order by runs desc, label)
            <= {MOST_LABELS}
        order by runs desc, label""")
    errors = selection.rows(
        f"select {columns}, count(*) as errors from ({_FAILED_ON}) join {runs} group by all"
    )
    found: dict[tuple[Any, ...], Row] = defaultdict(
        lambda: dict.fromkeys(_COLUMNS) | {"runs": 0, "labels": [], "errors": 0}
    )

    def place(row: Row) -> Row:
        return found[tuple(row[name] for name in ("name", *keys))]

    for row in figures:
        place(row).update(row | _mean(row))
    for row in labels:
        place(row)["labels"].append({"label": row["label"], "runs": row["runs"]})
    for row in errors:
        place(row).update(row)
    return [found[key] for key in sorted(found, key=lambda key: [(it is None, it) for it in key])]


def _mean(sums: Row) -> Row:
    """Trials of one task are not independent, so the interval rests on the tasks.

    The sums have the names that `effective_size` reads: `finished` counts the runs with a number,
    and `completed` adds their numbers.
    """
    if not (runs := sums["finished"]):
        return {}
    mean = min(max(sums["completed"] / runs, sums["least"]), sums["most"])  # despite rounding
    if sums["is_binary"]:
        size = effective_size(sums)
        low, high = wilson(mean, size)
        variance = max(mean * (1 - mean), 1 / (size + 2)) / size
        return {"mean": mean, "low": low, "high": high, "size": size, "variance": variance}
    if runs == 1:
        return {"mean": mean}
    size, variance = runs, max(0.0, sums["squares"] / runs - mean**2) / (runs - 1)
    if (tasks := sums["tasks"]) > 1:
        spread = sums["completed_squared"] - 2 * mean * sums["product"]
        spread += mean**2 * sums["finished_squared"]
        size, variance = tasks, max(variance, tasks / (tasks - 1) * spread / runs**2)
    if math.isclose(sums["least"], sums["most"]):
        return _of_equal_values(mean, size)
    margin = t_quantile(size - 1) * math.sqrt(variance)
    low, high = mean - margin, mean + margin
    if 0 <= sums["least"] <= sums["most"] <= 1:
        low, high = max(0.0, low), min(1.0, high)
    return {"mean": mean, "low": low, "high": high, "size": size, "variance": variance}


def _of_equal_values(value: float, size: int) -> Row:
    """They show no spread, yet a share of other runs may differ, as with a boolean always true.

    Those may lie anywhere from 0 to 1, or on another scale as far from the value as 0 is.
    """
    share = Z**2 / (size + Z**2)  # Wilson's bound for what was never seen
    below, above = (value, 1 - value) if 0 <= value <= 1 else (abs(value), abs(value))
    variance = max(below, above) ** 2 / (size + 2) / size
    bounds = {"low": value - share * below, "high": value + share * above}
    return {"mean": value, "size": size, "variance": variance} | bounds
