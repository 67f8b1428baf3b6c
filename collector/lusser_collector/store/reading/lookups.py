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

# The errors that their scorer has not made good since. An evaluator's error has the evaluator's
# name, and stands for each name that its scores have on other runs.
SCORE_ERRORS = """
    select run_id, coalesce(given.name, failed.name) as name, error, scored_at
    from (from whole.scores where error is not null) failed
    left join (select distinct scored_by, name from scores where latest) given
        on given.scored_by = failed.scored_by and given.scored_by = failed.name
    where not exists (
        from whole.scores later
        where later.run_id = failed.run_id and later.scored_by = failed.scored_by
            and later.error is null and later.scored_at >= failed.scored_at
            and failed.name in (later.name, later.scored_by)
    )"""

# The runs that an evaluator has been called on. It is not done with those that only made it fail.
EVALUATED = """
    select run_id, bool_or(error is null) as is_done from whole.scores
    where scored_by = $evaluator and source = 'program' group by run_id"""
