"""Queries on steps that need a column which the public views do not have."""

_LISTED = "run_id in (select unnest($ids::varchar[]))"

# A run's steps are written in the same batch as the run, so DuckDB can skip the other batches.
FIRST_FLAGGED_STEPS = f"""
    select run_id, step, tool, failure, left(error, 200) as error, confidence, flags
    from whole.steps
    where batch in (select batch from whole.runs where {_LISTED})
        and {_LISTED} and len(flags) > 0
    qualify step = min(step) over (partition by run_id) order by run_id"""
