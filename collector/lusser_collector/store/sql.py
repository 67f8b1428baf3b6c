"""Small helpers for the store's own statements."""

from collections.abc import Iterable
from importlib import resources

import duckdb

Cursor = duckdb.DuckDBPyConnection

ASSESSMENTS = ("verdicts", "scores")  # These name their run, and may arrive before it.
RECORD = ("spans", *ASSESSMENTS)
DERIVED = ("steps", "model_calls", "messages", "unread", "set_aside", "runs")
STORED = (*RECORD, *DERIVED)  # the tables whose rows belong to a run or a trace
# The columns of `runs` that the learner sets, after the run is derived.
SCORED = (
    "risk_fit risk suspect_step finding finding_tool finding_argument reasons peer failed_peer"
).split()
# What to put after FROM for the rows of both assessments.
ASSESSED = """(
    select batch, subject, run_id from store.verdicts
    union all select batch, subject, run_id from store.scores
)"""


def read_sql(name: str) -> str:
    return resources.files(__package__).joinpath("schema", f"{name}.sql").read_text("utf-8")


def literal(text: object) -> str:
    return "'" + str(text).replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def listed(keys: Iterable[str]) -> str:
    """As literals, which DuckDB can push into a scan; it cannot do that with a list parameter."""
    return f"({', '.join(map(literal, keys))})"


def number(cursor: Cursor, sql: str) -> int:
    return int(cursor.execute(sql).fetchall()[0][0] or 0)


def first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0]
