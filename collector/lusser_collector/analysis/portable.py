"""The completion and failure queries, in SQL plain enough to translate for another engine."""

from collections.abc import Mapping

from lusser_collector.analysis.conditions import FINISHED, RESULT


def completion_sql(keys: Mapping[str, str]) -> str:
    """Counts of runs for each group, whose `keys` map column names to expressions.

    The squares and the product are sums over tasks, for the interval. A run without a task is
    a task of its own, so those runs' sums need no grouping.
    """
    named = "".join(f"{sql} as {name}, " for name, sql in keys.items())
    names = "".join(f"{name}, " for name in keys)
    grouped = f"group by {', '.join(keys)} order by {', '.join(keys)}" if keys else ""
    return f"""
        with labelled as (
            select {named}task, flagged, verified, false_success, cost_usd,
                {FINISHED} as is_finished, outcome = 'completed' as is_completed
            from runs
        ),
        by_task as (
            select {names}task,
                count(*) as runs,
                count(*) filter (where flagged) as flagged,
                count(*) filter (where is_finished) as finished,
                count(*) filter (where is_completed) as completed,
                count(*) filter (where is_finished and verified) as verified,
                count(*) filter (where false_success) as false_successes,
                count(*) filter (where is_completed and verified) as true_successes,
                count(cost_usd) filter (where is_completed) as priced_completed,
                sum(cost_usd) filter (where is_finished) as cost_usd
            from labelled
            group by {names}task
        )
        select {names}
            coalesce(sum(runs), 0) as runs,
            coalesce(sum(flagged), 0) as flagged,
            coalesce(sum(finished), 0) as finished,
            coalesce(sum(completed), 0) as completed,
            coalesce(sum(verified), 0) as verified,
            coalesce(sum(false_successes), 0) as false_successes,
            coalesce(sum(true_successes), 0) as true_successes,
            sum(priced_completed) as priced_completed,
            sum(cost_usd) as cost_usd,
            coalesce(sum(if(task is null, finished, least(finished, 1))), 0) as tasks,
            sum(finished * if(task is null, 1, finished)) as finished_squared,
            sum(completed * if(task is null, 1, completed)) as completed_squared,
            sum(completed * if(task is null, 1, finished)) as product
        from by_task
        {grouped}"""


FAILURES_SQL = f"""
    with classified as (
        select status, {RESULT} as result
        from steps
    )
    select result,
        count(*) as calls,
        count(*) filter (where status = 'ok') as succeeded,
        count(*) filter (where status = 'failed') as failed
    from classified
    group by result
    order by result"""
