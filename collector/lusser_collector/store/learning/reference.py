"""The runs that risk is fitted on, and that other runs are compared with. Archived runs count."""

from collections.abc import Callable

import pyarrow as pa

MAX_RUNS = 4096
MAX_JUDGED = 3072
_RECENT = 20_000  # the newest unjudged runs, from which the rest are drawn

# An application's reports of success teach nothing once verdicts have overturned three of them.
_JUDGED = """verdict_source is not null and not (
    reported_success is true and coalesce(agent, '') in (from overturned)
    and run_id not in (select run_id from verdicts where judged_by is distinct from 'application')
)"""
_NEWEST = "started_at desc nulls last, run_id"


def reference_runs(read: Callable[..., pa.Table], condition: str) -> pa.Table:
    """The newest judged runs, people's first, and then a fixed sample of the recent others.

    Runs are chosen before their digests are read, because those are most of a row.
    """
    chosen = read(f"""
        with overturned as (
            select coalesce(agent, '') from whole.runs where false_success and reported_success
            group by all having count(*) >= 3
        )
        select run_id, batch, success from (
            (
                select run_id, batch, outcome = 'completed' as success
                from whole.runs where {condition} and {_JUDGED}
                order by verdict_source = 'person' desc, {_NEWEST} limit {MAX_JUDGED}
            ) union all (
                select run_id, batch, null from whole.runs
                where {condition} and not ({_JUDGED})
                order by outcome in ('running', 'waiting'), {_NEWEST} limit {_RECENT}
            )
        ) order by success is null, md5(run_id) limit {MAX_RUNS}""")
    sql = """
        select run_id, digest, digest_names, success from whole.runs join (
            select unnest($run_id::varchar[]) as run_id, unnest($success::boolean[]) as success
        ) using (run_id) where batch >= $since and batch <= $until
        order by success is null, md5(run_id)"""
    given = chosen.to_pydict()
    batches = given.pop("batch") or [0]
    return read(sql, given | {"since": min(batches), "until": max(batches)})
