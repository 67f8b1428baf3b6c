"""Figures that lead to the runs that they count.

Every link to a list of runs is made here, from a count and the filter that selects those runs.
"""

from collections.abc import Sequence
from typing import Any

from lusser_collector import Filter
from lusser_collector.analysis.hints import run_counts, steps_in_question
from lusser_collector.analysis.step_counts import RunCounts
from lusser_collector.analysis.words import counted, interval, percent
from lusser_dashboard import url
from lusser_dashboard.context import PageContext, Row
from lusser_dashboard.markup import Content, Html, el


def runs_link(runs: int | None, label: Content = None, /, **conditions: Any) -> Content:
    """The number, or `label`, as a link to the `runs` of the scope that meet `conditions`."""
    shown = label or ("-" if runs is None else f"{runs:,}")
    return (
        el("a", shown, href=url.narrowed("runs", **conditions), data_runs=runs) if runs else shown
    )


def count_link(runs: int, **conditions: Any) -> Content:
    """As `runs_link`, with the noun: "12 runs"."""
    return runs_link(runs, counted(runs, "run"), **conditions)


class CallFigures:
    """Shows a number of calls with the number of their runs, looked up by the link's own filter."""

    def __init__(self, context: PageContext, scope: Filter) -> None:
        self._context, self._scope = context, scope
        self._counts: RunCounts = {}

    def load(self, *by: str, **fixed: str) -> None:
        self._counts |= self._context.ask(run_counts, self._scope, *by, **fixed)

    def show(self, calls: Content, **conditions: str) -> Content:
        runs = self._counts.get(frozenset(conditions.items()))
        of_runs = runs and el("span.muted.small", " in ", count_link(runs, **conditions))
        return [f"{calls:,}" if isinstance(calls, int) else calls, of_runs]


def examples(run_ids: Sequence[str] | None, **conditions: Any) -> Html:
    """Each opens on the step that `conditions` are about."""
    links = (
        el("a.example", place, href=url.narrowed("run", run=run, **conditions), title=f"Run {run}")
        for place, run in enumerate(run_ids or (), 1)
    )
    return el("span.examples", links)


def figure(name: Content, value: Content, *notes: Content) -> Html:
    """If `value` is a link, the whole card follows it."""
    return el(
        "div.card.figure",
        el("span.name", name),
        el("strong", value),
        (el("span.muted", note) for note in notes if note),
    )


def rate_notes(row: Row, prefix: str = "") -> tuple[str, str]:
    """The interval and verified share, which are shown beside every completion rate."""
    return (
        f"95% interval {interval(row[f'{prefix}low'], row[f'{prefix}high'])}",
        f"{percent(row[f'{prefix}verified_share'])} verified by a verdict",
    )


def step_in_question(context: PageContext, run_id: str) -> int | None:
    """The step for which the address's filter selects this run."""
    steps = context.rows(steps_in_question, url.listing(), [run_id])
    return steps[0]["step"] if steps else None
