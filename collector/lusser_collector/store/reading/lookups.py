"""Queries that need the columns and rows which the public views do not have."""

# A cheap query whose result changes whenever a span, verdict or score is stored or deleted.
REVISION = """
    select count(*), max(batch) from whole.packed_spans
    union all select count(*), max(batch) from whole.verdicts
    union all select count(*), max(batch) from whole.scores"""

_LISTED = "run_id in (select unnest($ids::varchar[]))"

# A run's steps are written in the same batch as the run, so DuckDB can skip the other batches.
FIRST_STEPS = f"""
    select run_id, step, tool, failure, left(error, 200) as error, confidence, flags
    from whole.steps
    where batch in (select batch from whole.runs where {_LISTED})
        and {_LISTED} and {{condition}}
    qualify step = min(step) over (partition by run_id) order by run_id"""

# Three, so that one or two corrections do not discard an agent's other reports of success.
OVERTURNED_AGENTS = """
    select coalesce(agent, '') as agent from whole.runs where false_success and reported_success
    group by 1 having count(*) >= 3 order by 1"""

SCORE_ERRORS = "select run_id, name, error, scored_at from whole.scores where error is not null"

# The runs that an evaluator has been called on. It is not done with those that only made it fail.
EVALUATED = """
    select run_id, bool_or(error is null) as is_done from whole.scores
    where scored_by = $evaluator and source = 'program' group by run_id"""
