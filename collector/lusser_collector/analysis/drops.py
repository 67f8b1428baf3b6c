"""Where completion fell, and what changed then."""

from dataclasses import replace
from datetime import datetime
from itertools import accumulate

import pyarrow as pa

from lusser_collector.analysis.changes import COLUMNS as CHANGE_COLUMNS
from lusser_collector.analysis.changes import changes
from lusser_collector.analysis.comparison import summarise, weigh
from lusser_collector.analysis.groups import bucket_sql, fitting_width
from lusser_collector.analysis.selection import FINISHED, Row, Selection
from lusser_collector.analysis.stats import surprise
from lusser_collector.analysis.tables import make_table, records

_BUCKETS = 200
_FEWEST_RUNS = 10
# The worst of thousands of stretches always looks bad, so two standard deviations will not do.
_BEYOND_CHANCE = 3.7


def drop(selection: Selection) -> pa.Table:
    return make_table(
        _confirmed(selection),
        since=datetime,
        until=datetime,
        rate_before=float,
        rate_during=float,
        runs_before=int,
        runs_during=int,
        changes=records(**CHANGE_COLUMNS),
    )


def _confirmed(selection: Selection) -> list[Row]:
    width = fitting_width(selection, _BUCKETS, runs_a_bucket=1)
    buckets = selection.rows(f"""
        select {bucket_sql(width)} as time, count(*) as finished,
            count(*) filter (outcome = 'completed') as completed
        from runs where {FINISHED} and started_at is not null
        group by time order by time desc limit {_BUCKETS + 1}""")[::-1]
    stretch = worst_stretch([(row["completed"], row["finished"]) for row in buckets])
    if not stretch:
        return []
    start, end = stretch
    since, until = buckets[start]["time"], buckets[end]["time"] if end < len(buckets) else None
    whole = selection.filter
    before = Selection(selection.connection, replace(whole, until=since))
    during = Selection(
        selection.connection, replace(whole, since=since, until=until or whole.until)
    )
    # The search took runs as independent; a batch of trials of one hard task is not a drop.
    was, became = summarise(before), summarise(during)
    if weigh(was, became)["result"] != "worse":
        return []
    return [
        {
            "since": since,
            "until": until,
            "rate_before": was["completion_rate"],
            "rate_during": became["completion_rate"],
            "runs_before": was["finished"],
            "runs_during": became["finished"],
            "changes": changes(before, during),
        }
    ]


def worst_stretch(buckets: list[tuple[int, int]]) -> tuple[int, int] | None:
    """The slice of (completed, finished) buckets that falls most surely below all before it."""
    completed = [0, *accumulate(count for count, _ in buckets)]
    finished = [0, *accumulate(count for _, count in buckets)]
    worst, found = _BEYOND_CHANCE, None
    for start in range(1, len(buckets)):
        for end in range(start + 1, len(buckets) + 1):
            wins, runs = completed[end] - completed[start], finished[end] - finished[start]
            enough = min(finished[start], runs) >= _FEWEST_RUNS
            if enough and wins * finished[start] < completed[start] * runs:
                score = surprise(completed[start], finished[start], wins, runs)
                if score > worst:
                    worst, found = score, (start, end)
    return found
