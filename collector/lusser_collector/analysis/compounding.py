"""Lusser's law beside what happened: small losses at each step multiply."""

import pyarrow as pa

from lusser.compounding import compound_success_rate
from lusser_collector.analysis.completion import overall, rates
from lusser_collector.analysis.selection import Row, Selection
from lusser_collector.analysis.stats import ratio
from lusser_collector.analysis.tables import make_table
from lusser_collector.errors import BadInput


def compounding(selection: Selection, target: float, steps: int) -> pa.Table:
    if not 0 < target <= 1 or not 1 <= steps < 2**63:
        raise BadInput(
            "The target is a rate above 0 and at most 1, such as 0.9, over 1 or more steps."
        )
    by_length = _by_length(selection)
    finished = sum(row["finished"] for row in by_length)
    success = _step_success(selection)
    # Only the wrong calls are joined to their runs: they are few.
    chosen = selection.row("""
        with expecting as not materialized (from runs where expected_tools is not null)
        select sum(total_steps) as steps, sum(total_steps) - (
            select count(*) from main.steps
            semi join (from expecting where list_contains(flags, 'wrong_tool')) using (run_id)
            where list_contains(flags, 'wrong_tool')
        ) as right_tool from expecting""")
    predicted = sum(row["finished"] * (row["predicted"] or 0) for row in by_length)
    row = {
        "step_success": success,
        "tool_selection_accuracy": ratio(chosen["right_tool"], chosen["steps"]),
        "mean_steps": ratio(sum(row["finished"] * row["steps"] for row in by_length), finished),
        "predicted": None if success is None else ratio(predicted, finished),
        "completion_rate": overall(selection)["completion_rate"],
        "target": target,
        "step_success_needed": target ** (1 / steps),
    }
    return make_table(
        [row | {"target_steps": steps}], **dict.fromkeys(row, float), target_steps=int
    )


def lengths(selection: Selection) -> pa.Table:
    return make_table(
        _by_length(selection),
        steps=int,
        finished=int,
        completed=int,
        completion_rate=float,
        low=float,
        high=float,
        verified_share=float,
        predicted=float,
    )


def _by_length(selection: Selection) -> list[Row]:
    success = _step_success(selection)
    return [
        row
        | {"predicted": None if success is None else compound_success_rate(success, row["steps"])}
        for row in rates(selection, {"steps": "total_steps"})
        if row["finished"]
    ]


def _step_success(selection: Selection) -> float | None:
    calls = selection.row("""
        select count(*) filter (status = 'ok') as ok, count(*) filter (status = 'failed') as failed
        from steps""")
    return ratio(calls["ok"], calls["ok"] + calls["failed"])
