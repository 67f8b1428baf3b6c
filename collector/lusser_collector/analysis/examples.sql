-- The latest flagged runs
select run_id, agent, outcome, flags, flagged_steps, total_steps
from runs
where flagged
order by started_at desc
limit 20;

-- Completion rate by version and day
select
    version,
    started_at::date as day,
    count(*) as runs,
    avg((outcome = 'completed')::int) as completion_rate,
    avg(verified::int) as verified_share
from runs
where outcome not in ('waiting', 'running', 'cancelled')
group by all
order by day, version;

-- Runs that looked fine and were not
select run_id, task, reason, left(output, 80) as answer
from runs
where false_success
order by started_at desc
limit 20;

-- Tasks that succeed only sometimes
select task, count(*) as trials, count(*) filter (outcome = 'completed') as successes
from runs
where verified and task is not null
group by task
having successes between 1 and trials - 1
order by successes / trials, task
limit 20;

-- The slowest tools
select
    tool,
    count(*) as calls,
    median(latency_ms) as p50_ms,
    quantile_cont(latency_ms, 0.95) as p95_ms
from steps
group by tool
order by p95_ms desc
limit 20;

-- The arguments that the model gets wrong
select tool, argument, count(*) as calls
from (select tool, unnest(invalid_arguments) as argument from steps)
group by all
order by calls desc
limit 20;

-- What the agent does after a failed call
with moves as (
    select tool, status, lead(tool) over (partition by run_id order by step) as next_tool
    from steps
)
select tool as failed_tool, coalesce(next_tool, '(the run ends)') as next_call, count(*) as times
from moves
where status = 'failed'
group by all
order by times desc
limit 20;

-- Changes made with low confidence
select run_id, step, tool, confidence, arguments
from steps
where low_confidence and status = 'ok' and not read_only
order by confidence
limit 20;

-- The commonest paths, and how they end
with paths as (
    select run_id, string_agg(tool, ' > ' order by step) as path from steps group by run_id
)
select path, count(*) as runs, avg((outcome = 'completed')::int) as completed_share
from paths join runs using (run_id)
group by path
order by runs desc
limit 20;

-- What each model costs, and how much of it went on runs that failed
select
    model_calls.model,
    count(*) as calls,
    sum(model_calls.cost_usd) as cost_usd,
    sum(model_calls.cost_usd) filter (outcome in ('failed', 'stopped')) as wasted_usd
from model_calls join runs using (run_id)
group by all
order by cost_usd desc;
