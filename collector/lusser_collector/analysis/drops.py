"""Where completion fell, and what changed then."""

from dataclasses import replace
from datetime import datetime
from itertools import accumulate, combinations

import pyarrow as pa

from lusser_collector.analysis.changes import COLUMNS as CHANGE_COLUMNS
from lusser_collector.analysis.changes import changes
from lusser_collector.analysis.comparison import compare_summaries, outcomes
from lusser_collector.analysis.groups import bucket_sql, fitting_width
from lusser_collector.analysis.selection import FINISHED, Row, Selection
from lusser_collector.analysis.stats import g_score
from lusser_collector.analysis.tables import make_table, records

_BUCKETS = 200
_FEWEST_RUNS = 10
# In standard deviations. The usual 2 is too low, because thousands of periods are tested.
_BEYOND_CHANCE = 3.7
_RECOVERED = 3.0


def drop(selection: Selection) -> pa.Table:
    return make_table(
        _confirmed(selection) or _in_latest_version(selection),
        version=str,
        since=datetime,
        until=datetime,
        rate_before=float,
        rate_during=float,
        runs_before=int,
        runs_during=int,
        changes=records(**CHANGE_COLUMNS),
    )


def _in_latest_version(selection: Selection) -> list[Row]:
    """Search the latest version alone, because an earlier version's low rate can hide its drop."""
    versions = selection.rows(f"""
        select version from runs where {FINISHED} and started_at is not null
        group by version order by max(started_at) desc, version limit 2""")
    if len(versions) < 2 or (latest := versions[0]["version"]) is None:
        return []
    return _confirmed(Selection(selection.connection, replace(selection.filter, version=latest)))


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
    # Confirm by task, because many trials of one hard task can look like a drop.
    was, became = outcomes(before), outcomes(during)
    if compare_summaries(was, became)["result"] != "worse":
        return []
    return [
        {
            "version": whole.version,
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

    def fall(start: int, end: int, others_start: int, others_end: int) -> float:
        wins, runs = completed[end] - completed[start], finished[end] - finished[start]
        other_wins = completed[others_end] - completed[others_start]
        others = finished[others_end] - finished[others_start]
        if min(runs, others) < _FEWEST_RUNS or wins * others >= other_wins * runs:
            return 0
        return g_score(wins, runs, other_wins, others)

    last = len(buckets)
    stretches = combinations(range(1, last + 1), 2)
    start, end = max(stretches, key=lambda at: fall(at[0], at[1], 0, at[0]), default=(0, 0))
    if fall(start, end, 0, start) <= _BEYOND_CHANCE:
        return None
    # A lucky last few runs are not a recovery.
    return start, (end if fall(start, end, end, last) > _RECOVERED else last)
