"""How often the task gets done, and how consistently."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from lusser_collector.analysis.groups import Groups
from lusser_collector.analysis.portable import completion_sql
from lusser_collector.analysis.selection import JUDGED, Row, Selection
from lusser_collector.analysis.stats import effective_size, pass_hat, ratio, wilson
from lusser_collector.analysis.tables import make_table

MAX_K = 10

COLUMNS: dict[str, Any] = {
    "runs": int,
    "finished": int,
    "completed": int,
    "completion_rate": float,
    "low": float,
    "high": float,
    "verified": int,
    "verified_share": float,
    "false_successes": int,
    "false_success_rate": float,
    "flagged": int,
    "flagged_share": float,
    "tasks": int,
    "effective_runs": float,
    "cost_usd": float,
    "cost_per_completed_usd": float,
    "priced_completed": int,
}


def completion(selection: Selection, by: str | Sequence[str] = ()) -> pa.Table:
    groups = Groups(selection, by)
    rows = [groups.named(row) for row in rates(selection, groups.keys)]
    return make_table(rows, **groups.columns | COLUMNS)


def overall(selection: Selection) -> Row:
    return rates(selection, {})[0]


def rates(selection: Selection, keys: dict[str, str]) -> list[Row]:
    return [row | _figures(row) for row in selection.rows(completion_sql(keys))]


def _figures(sums: Row) -> Row:
    rate, size = ratio(sums["completed"], sums["finished"]), effective_size(sums)
    low, high = wilson(rate, size)
    looked_successful = sums["false_successes"] + sums["true_successes"]
    return {
        "completion_rate": rate,
        "low": low,
        "high": high,
        "effective_runs": size,
        "verified_share": ratio(sums["verified"], sums["finished"]),
        "false_success_rate": ratio(sums["false_successes"], looked_successful),
        "flagged_share": ratio(sums["flagged"], sums["runs"]),
        "cost_per_completed_usd": ratio(sums["cost_usd"], sums["priced_completed"]),
    }


_TRIALS = f"""
    select task, count(*) as trials, count(*) filter (outcome = 'completed') as successes
    from runs where {JUDGED} group by task"""


def consistency(selection: Selection) -> pa.Table:
    kinds = selection.rows(f"""
        select task is null as alone, trials, successes, count(*) as tasks
        from ({_TRIALS}) group by all""")
    counts = [(row["trials"], row["successes"], row["tasks"]) for row in kinds if not row["alone"]]
    for row in kinds:
        if row["alone"]:  # each of these runs is a task with one trial
            counts += [(1, 1, row["successes"]), (1, 0, row["trials"] - row["successes"])]
    most = min(MAX_K, max((trials for trials, _, _ in counts), default=0))
    rows = [_all_of(k, [each for each in counts if each[0] >= k]) for k in range(1, most + 1)]
    return make_table(
        rows, k=int, pass_hat_k=float, tasks=int, always=int, sometimes=int, never=int
    )


def _all_of(k: int, counts: list[tuple[int, int, int]]) -> Row:
    total = sum(tasks for _, _, tasks in counts)
    passes = sum(pass_hat(trials, wins, k) * tasks for trials, wins, tasks in counts)
    always = sum(tasks for trials, wins, tasks in counts if wins == trials)
    never = sum(tasks for _, wins, tasks in counts if wins == 0)
    return {
        "k": k,
        "pass_hat_k": passes / total,
        "tasks": total,
        "always": always,
        "sometimes": total - always - never,
        "never": never,
    }


def tasks(selection: Selection, limit: int | None) -> pa.Table:
    return selection.table(
        f"""
        select task, trials, successes, successes / trials as completion_rate,
            case successes when trials then 'always' when 0 then 'never' else 'sometimes' end
                as succeeds
        from ({_TRIALS}) where task is not null
        order by completion_rate, trials desc, task limit $limit""",
        limit=limit,
    )
