"""The SQL behind the Prometheus counters."""

OTHER = "(other)"
MAX_AGENTS = 50
MAX_ENVIRONMENTS = 10
MAX_NAMES = {"tool": 500, "model": 100}
BUCKETS = (0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0)  # seconds

# Some runs may be derived past this batch. Their later calls are counted at the next scrape.
_THROUGH = "(select derived_through from store.progress)"


def _label(column: str, limit: int, unknown: str) -> str:
    return f"""case
        when {column} is null then '{unknown}'
        when {column} in (
            select {column} from store.runs where {column} is not null
            group by {column} order by count(*) desc, {column} limit {limit}
        ) then left({column}, 100)
        else '{OTHER}' end"""


AGENT_LABEL = _label("agent", MAX_AGENTS, "(unknown)")
# Prometheus takes an empty label for none, so a run without an environment keeps its series.
ENVIRONMENT_LABEL = _label("environment", MAX_ENVIRONMENTS, "")


def select_new_calls(after: int) -> str:
    """One row: `calls`, the sums of tool and model calls stored after a batch, and `through`.

    Deriving a run again rewrites all its rows, so a call in an older run is new only if its span
    is. An inferred step has no span of its own: it is new with the model call that answers it.
    """
    buckets = ", ".join(f"count(*) filter (latency_ms <= {1000 * bound})" for bound in BUCKETS)
    return f"""
    with touched as (
        select run_id, trace_ids, {AGENT_LABEL} as agent, {ENVIRONMENT_LABEL} as environment,
            first_batch > {after} and batch <= {_THROUGH} as is_new
        from store.runs where batch > {after}
    ),
    recent as (
        select (trace_id, span_id) as span, batch from store.spans where batch > {after}
            and trace_id in (select unnest(trace_ids) from touched where not is_new)
    ),
    new_spans as (select span from recent where batch <= {_THROUGH}),
    answers as (
        select run_id, list(span_id) as model_spans, max(steps_before) as answered,
            max(if((trace_id, span_id) in (select span from recent), 0, steps_before)) as counted,
            max(if((trace_id, span_id) in (from new_spans), steps_before, 0)) as to_count
        from store.model_calls join touched using (run_id)
        where batch > {after} and not is_new group by run_id
    ),
    calls as not materialized (
        select 'model' as kind, agent, environment,
            coalesce(left(model, 100), '(unknown)') as name,
            if(error is null, 'ok', 'failed') as outcome,
            latency_ms, input_tokens, output_tokens, cost_usd
        from store.model_calls join touched using (run_id)
        where batch > {after} and (is_new or (trace_id, span_id) in (from new_spans))
        union all
        select 'tool', agent, environment,
            if(failure = 'unknown_tool', '(unknown)', left(tool, 100)),
            coalesce(failure, 'none'), latency_ms, null, null, null
        from store.steps join touched using (run_id) left join answers using (run_id)
        where batch > {after} and status <> 'waiting' and (is_new or if(
            span_id in model_spans and step <= answered,
            step > counted and step <= to_count, (trace_id, span_id) in (from new_spans)))
    ),
    commonest as (
        select (kind, name) from calls group by kind, name
        qualify row_number() over (partition by kind order by count(*) desc, name)
            <= if(kind = 'tool', {MAX_NAMES["tool"]}, {MAX_NAMES["model"]})
    ),
    sums as (
        select kind, agent, environment,
            if((kind, name) in (from commonest), name, '{OTHER}') as name, outcome,
            count(*) as count, [{buckets}, count(latency_ms)] as buckets,
            sum(latency_ms) / 1000 as seconds, sum(cost_usd) as cost,
            sum(input_tokens)::double as input, sum(output_tokens)::double as output,
            count(*) filter (cost_usd is null and outcome = 'ok') as unpriced
        from calls group by 1, 2, 3, 4, 5
    )
    select derived_through as through, (select list(sums order by count desc) from sums) as calls
    from store.progress
    """
