"""The scores that risk may use.

A reviewer's score is left out, and so is one that became a verdict: a run's risk must not know
the run's own verdict.
"""

from collections.abc import Callable

import pyarrow as pa

from lusser_collector.common.records import SCORE_NUMBER, Json
from lusser_collector.store.schema.views import view_select

Read = Callable[..., pa.Table]

_LISTED = "run_id in (select unnest($ids::varchar[]))"
_RANGES = """
    select name, min(value) as least, max(value) as most from whole.scores
    where value is not null and source <> 'person' group by name having least < 0 or most > 1"""

# It changes when a fit would see other scores, and is 0 without any.
STAMP = f"""xor(
    (select coalesce(bit_xor(hash(it)), 0) from ({_RANGES}) it),
    (
        select count(*)::ubigint from store.scores where source <> 'person'
            and run_id in (select run_id from store.runs where verdict_source is not null)
    ))"""


def score_ranges(read: Read) -> dict[str, tuple[float, float]]:
    """Of the scores that are not from 0 to 1."""
    return {row["name"]: (row["least"], row["most"]) for row in read(_RANGES).to_pylist()}


def scores_of(read: Read, runs: pa.Table) -> list[Json]:
    """A row for each of these runs and each name."""
    if not read("select 1 from whole.scores limit 1"):
        return []
    rows: list[Json] = read(
        f"""
        with chosen_scores as (from whole.scores where {_LISTED} and source <> 'person')
        select run_id, name, avg({SCORE_NUMBER}) as value, bool_or(source = 'user') as is_feedback,
            min(coalesce(label, if(kind = 'boolean', (value = 1)::varchar, null))) as label,
            coalesce(bool_or(lower(label) in ('pass', 'passed', 'fail', 'failed')), false)
                as is_pass_or_fail
        from ({view_select("scores", "chosen_")})
        anti join (select run_id, judged_by as name from whole.verdicts) using (run_id, name)
        where latest group by all order by run_id, name""",
        {"ids": runs["run_id"].to_pylist()},
    ).to_pylist()
    return rows
