"""Why runs fail, and what that costs."""

from collections.abc import Sequence

import pyarrow as pa

from lusser_collector.analysis.conditions import deviations_sql, shape_sql
from lusser_collector.analysis.groups import Groups
from lusser_collector.analysis.portable import FAILURES_SQL
from lusser_collector.analysis.selection import FAILED, FINISHED, LABELS, Row, Selection
from lusser_collector.analysis.stats import ratio
from lusser_collector.analysis.tables import make_table

RESULTS = ("success", "invalid arguments", "wrong tool", "timeout or exception", "loop", "other")
EXAMPLES = 3


def calls(selection: Selection) -> pa.Table:
    found = {row["result"]: row for row in selection.rows(FAILURES_SQL)}
    total = sum(row["calls"] for row in found.values())
    rows = [found.get(name) or {"result": name, "calls": 0, "failed": 0} for name in RESULTS]
    rows = [row | {"share": ratio(row["calls"], total)} for row in rows]
    return make_table(rows, result=str, calls=int, share=float, failed=int)


def repairs(selection: Selection, by: str | Sequence[str] = ()) -> pa.Table:
    groups = Groups(selection, by)
    keys = "".join(f"{sql} as {key}, " for key, sql in groups.keys.items())
    labels = f"select run_id, started_at, attributes, {', '.join(LABELS)} from runs"
    source = f"(select run_id, status, repairs from steps) join ({labels}) using (run_id)"
    counts = selection.rows(f"""
        select {keys}
            count(*) filter (repairs is null and status <> 'waiting') as first_tries,
            count(*) filter (repairs is null and status = 'ok') as right_first_time,
            count(*) filter (repairs is not null) as repair_calls,
            count(*) filter (repairs is not null and status = 'ok') as repaired
        from {source if keys else "steps"} group by all order by all""")
    rows = []
    for row in counts:
        tries, right = row["first_tries"], row["right_first_time"]
        in_the_end = min(tries, right + row["repaired"])  # two calls may repair one failure
        row["first_try_success"] = ratio(right, tries)
        row["success_after_repair"] = ratio(in_the_end, tries)
        rows.append(groups.named(row))
    return make_table(
        rows,
        **groups.columns,
        first_tries=int,
        first_try_success=float,
        repair_calls=int,
        repaired=int,
        success_after_repair=float,
    )


def models(selection: Selection, limit: int | None) -> pa.Table:
    return selection.table(
        """
        select model,
            count(*) as calls,
            count(error) as failed,
            count(*) filter (finish_reason = 'length') as cut_off,
            mode(left(error, 200)) as commonest_error,
            avg(latency_ms) as mean_latency_ms,
            sum(input_tokens) as input_tokens,
            sum(output_tokens) as output_tokens,
            sum(cost_usd) as cost_usd,
            count(*) - count(cost_usd) as unpriced_calls
        from model_calls group by model order by calls desc, model limit $limit""",
        limit=limit,
    )


def tools(selection: Selection, limit: int | None) -> pa.Table:
    return selection.table(
        """
        with totals as (
            select tool,
                count(*) as calls,
                count(*) filter (status = 'failed') as failed,
                quantile_cont(latency_ms, [0.5, 0.95, 0.99])
                    filter (attempts is distinct from 0) as latency  -- a refusal takes no time
            from steps group by tool
        ),
        arguments as (
            select tool, argument, count(*) as calls
            from (
                select tool, unnest(invalid_arguments) as argument from steps
                where failure = 'invalid_arguments'
            )
            group by tool, argument
            qualify row_number() over (partition by tool order by calls desc, argument) = 1
        )
        select tool, totals.calls, failed, failed / totals.calls as failure_rate,
            latency[1] as p50_ms, latency[2] as p95_ms, latency[3] as p99_ms,
            argument as wrong_argument, arguments.calls as wrong_argument_calls
        from totals left join arguments using (tool)
        order by failed desc, totals.calls desc, tool limit $limit""",
        limit=limit,
    )


def errors(selection: Selection, limit: int | None) -> pa.Table:
    return selection.table(
        f"""
        with messages as (
            select tool, failure, error, count(*) as calls, [min(run_id), max(run_id)] as runs
            from steps where status = 'failed' group by all
        )
        select tool, failure, {shape_sql("error")} as shape, sum(calls) as calls,
            left(first(error order by calls desc, error), 500) as example,
            list_sort(list_distinct(flatten(min(runs, {EXAMPLES}))))[:{EXAMPLES}] as example_runs
        from messages group by tool, failure, shape
        order by calls desc, tool, failure, shape limit $limit""",
        limit=limit,
    )


def first_failures(selection: Selection, limit: int | None) -> pa.Table:
    return selection.table(
        f"""
        select first_failed_tool as tool, first_failure as failure,
            count(*) as runs, count(*) / sum(count(*)) over () as share,
            median(first_failed_step) as median_step, min(run_id, {EXAMPLES}) as example_runs
        from runs where {FAILED}
        group by tool, failure order by runs desc, tool, failure limit $limit""",
        limit=limit,
    )


def waste(selection: Selection) -> pa.Table:
    sums = ("calls", "input_tokens", "output_tokens", "cost_usd")
    cells = selection.rows(f"""
        select outcome <> 'completed' as failed,
            coalesce(list_contains(flags, 'loop'), false) as looping,
            count(*) as runs, sum(total_steps) as calls, sum(input_tokens) as input_tokens,
            sum(output_tokens) as output_tokens, sum(cost_usd) as cost_usd,
            count(*) - count(cost_usd) as unpriced_runs
        from runs where {FINISHED} group by all""")
    groups = {
        "failed": [cell for cell in cells if cell["failed"]],
        "looping": [cell for cell in cells if cell["looping"]],
        "failed or looping": [cell for cell in cells if cell["failed"] or cell["looping"]],
        "all finished": cells,
    }
    rows = []
    for name, members in groups.items():
        row: Row = {"kind": name}
        for column in ("runs", *sums, "unpriced_runs"):
            known = [cell[column] for cell in members if cell[column] is not None]
            row[column] = sum(known) if known or not members else None
        rows.append(row)
    return make_table(
        rows,
        kind=str,
        runs=int,
        calls=int,
        input_tokens=int,
        output_tokens=int,
        cost_usd=float,
        unpriced_runs=int,
    )


def paths(selection: Selection, limit: int | None) -> pa.Table:
    return selection.table(
        f"""
        with findings as ({deviations_sql("runs")}),
        planned as (
            select run_id, {FAILED} as failed from runs where expected_tools is not null
        ),
        by_run as (
            select finding, tool, run_id, sum(calls) as calls from findings
            group by grouping sets ((finding, tool, run_id), (finding, run_id))
        )
        select finding, tool, count(*) as runs, count(*) filter (failed) as failed_runs,
            sum(calls) as calls, min(run_id, {EXAMPLES}) as example_runs
        from by_run join planned using (run_id)
        group by finding, tool
        order by tool is not null, runs desc, finding, tool limit $limit""",
        limit=limit,
    )
