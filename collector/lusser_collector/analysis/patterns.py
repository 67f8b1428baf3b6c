"""Failed and likely failed runs, grouped by what went wrong."""

from datetime import datetime

import pyarrow as pa

from lusser.rules.signals import SIGNALS
from lusser_collector.analysis.selection import FINISHED, PATTERN, Row, Selection
from lusser_collector.analysis.tables import make_table, records

_EXAMPLES = 3
_VERSIONS = 20
_TITLES = {
    "missing_effect": "A call to {tool} is missing",
    "extra_effect": "An extra call to {tool}",
    "differing_argument": "A call to {tool} with {argument}",
    "gave_up": "The agent gave up or handed over",
    "tool_error": "An error from {tool}",
    "stopped": "A limit stopped the run",
    "abandoned": "The run never ended",
    "exception": "The run raised an exception",
    "unexplained": "No cause was found",
}


def patterns(selection: Selection, limit: int | None) -> pa.Table:
    rows = selection.rows(
        f"""
        with lost_runs as (
            select run_id, version, started_at, {PATTERN} as pattern, finding_tool,
                finding_argument, outcome <> 'completed' as failed,
                if(failed, 1, risk::double) as lost
            from runs where {selection.lost}
        ),
        by_version as (
            select pattern, version, count(*) as runs, count(*) filter (failed) as failed,
                sum(lost) as lost, min(started_at) as first_seen, max(started_at) as last_seen,
                min(finding_tool) as tool, min(finding_argument) as argument,
                -- The most certain failures are the best examples, and of those the newest.
                max(row(lost, coalesce(epoch(started_at), 0), run_id), {_EXAMPLES}) as examples
            from lost_runs group by pattern, version
        ),
        versions as (select version, count(*) as finished from runs where {FINISHED} group by all)
        select pattern, min(tool) as tool, min(argument) as argument,
            sum(lost) as completions_lost, sum(sum(lost)) over () as all_lost,
            sum(runs) as runs, sum(failed) as failed,
            min(first_seen) as first_seen, max(last_seen) as last_seen,
            list_transform(
                list_reverse_sort(flatten(list(examples)))[:{_EXAMPLES}], lambda each: each[3]
            ) as example_runs,
            list(
                {{'version': by_version.version, 'runs': runs, 'share': runs / finished}}
                order by runs / finished desc, by_version.version
            )[:{_VERSIONS}] as versions
        from by_version join versions on by_version.version is not distinct from versions.version
        group by pattern order by round(completions_lost, 6) desc, pattern limit $limit""",
        limit=limit,
    )
    return make_table(
        map(_described, rows),
        pattern=str,
        kind=str,
        tool=str,
        argument=str,
        title=str,
        completions_lost=float,
        share=float,
        runs=int,
        failed=int,
        likely_failed=int,
        first_seen=datetime,
        last_seen=datetime,
        example_runs=list[str],
        versions=records(version=str, runs=int, share=float),
    )


def title(pattern: str, tool: str | None, argument: str | None) -> str:
    kind = pattern.partition(":")[0]
    return (_TITLES.get(kind) or SIGNALS[kind].sentence.removesuffix(".")).format(
        tool=tool or "a tool",
        argument=f"a different {argument}" if argument else "different arguments",
    )


def _described(row: Row) -> Row:
    kind, _, subject = row["pattern"].partition(":")
    tool, argument = (row["tool"], row["argument"]) if subject else (None, None)
    return row | {
        "kind": kind,
        "tool": tool,
        "argument": argument,
        "title": title(row["pattern"], tool, argument),
        "share": row["completions_lost"] / row["all_lost"],
        "likely_failed": row["runs"] - row["failed"],
    }
