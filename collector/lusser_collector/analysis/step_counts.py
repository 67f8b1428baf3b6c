"""How many runs lie behind a figure that counts calls."""

from collections.abc import Mapping, Sequence
from typing import Any

from lusser_collector.analysis.conditions import ERROR, RESULT, step_condition
from lusser_collector.analysis.selection import Selection

# The number of runs that each set of `Filter` fields selects.
RunCounts = dict[frozenset[tuple[str, Any]], int]

_GROUPS = {
    "tool": "tool",
    "failure": "failure",
    "error": "shape",
    "argument": "unnest(invalid_arguments)",
    "result": RESULT,
}
_MOST = 2000


def run_counts(selection: Selection, by: Sequence[str], fixed: Mapping[str, str]) -> RunCounts:
    """For each value of the fields `by`, among the steps that meet the fields `fixed`."""
    implied = {"failure": "any"} if {"failure", "error"} & set(by) else {}
    source = f"(from steps where {step_condition({**implied, **fixed}) or 'true'})"
    if "error" in by:  # the shape is costly, so each distinct message is shaped once
        distinct = (
            f"select distinct error as message, failure as kind, error, failure from {source}"
        )
        source += f""" join (select message, kind, {ERROR} as shape from ({distinct}))
            on error is not distinct from message and failure is not distinct from kind"""
    groups = "".join(f", {_GROUPS[name]} as {name}" for name in by)
    # A hash is counted much faster than an id, and two of a million runs almost never share one.
    rows = selection.rows(
        f"""
        select * exclude run_id, count(distinct hash(run_id)) as runs
        from (select run_id{groups} from {source})
        group by all order by count(*) desc limit {_MOST}"""
        if by
        else f"select count(distinct hash(run_id)) as runs from {source}",
        **fixed,
    )
    return {
        frozenset([*fixed.items(), *((name, row[name]) for name in by)]): row["runs"]
        for row in rows
    }
