"""What the command line and the dashboard ask of a `History` to guide a reader.

These are functions, not methods, because History's methods are public and these may change.
"""

import copy
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeVar

import pyarrow as pa

from lusser_collector.analysis import runs, step_counts, values
from lusser_collector.analysis.conditions import step_in_question
from lusser_collector.analysis.filter import Filter, given
from lusser_collector.analysis.selection import Selection
from lusser_collector.store.reading.lookups import FIRST_STEPS


class Selector(Protocol):
    """The part of `lusser_collector.History` that these functions use."""

    _answers: Any

    def _select(self, filter: Filter | None = None) -> AbstractContextManager[Selection]: ...


_Selector = TypeVar("_Selector", bound=Selector)


def with_query_cache(history: _Selector) -> _Selector:
    """A copy that caches each query's result, because a page's figures share a few queries."""
    other = copy.copy(history)
    other._answers = {}
    return other


def why_empty(history: Selector, filter: Filter | None = None) -> str | None:
    """Why the filter selects nothing, and which values exist; None if it selects a run."""
    with history._select(filter) as selection:
        return values.why_empty(selection)


def choices(history: Selector, name: str, limit: int, among: Filter | None = None) -> pa.Table:
    """value, count: what a field of `Filter` can be set to, the commonest first."""
    with history._select(among) as selection:
        return values.values(selection, name, limit)


def versions_by_agent(history: Selector, among: Filter) -> pa.Table:
    """agent, version: each pair that has a run, the latest first."""
    with history._select(among) as selection:
        return selection.table("""
            select agent, version from runs where version is not null
            group by all order by max(started_at) desc, agent, version limit 1000""")


def first_flagged_steps(history: Selector, run_ids: Sequence[str]) -> pa.Table:
    """run_id, step, tool, failure, error, confidence, flags: for each run that has one."""
    with history._select() as everything:
        return everything.table(FIRST_STEPS.format(condition="len(flags) > 0"), ids=list(run_ids))


def steps_in_question(history: Selector, filter: Filter, run_ids: Sequence[str]) -> pa.Table:
    """As `first_flagged_steps`, but the first step for which the filter selects each run."""
    conditions = given(filter)
    if not (condition := step_in_question(conditions)):
        return pa.table({})
    sql = FIRST_STEPS.format(condition=condition)
    with history._select() as everything:
        return everything.table(sql, ids=list(run_ids), **conditions)


def run_counts(
    history: Selector, /, among: Filter, *by: str, **fixed: str
) -> step_counts.RunCounts:
    """How many runs each value of the step fields `by` selects, together with those `fixed`."""
    with history._select(among) as selection:
        return step_counts.run_counts(selection, by, fixed)


def brief_steps(history: Selector, run_id: str) -> pa.Table:
    """`History.steps` without the whole results, which may be hundreds of megabytes."""
    with history._select() as everything:
        return runs.steps(everything, run_id)
