"""The completion and failure tables, computed from an archive by Apache Spark."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from lusser_collector.analysis.portable import FAILURES_SQL, completion_sql
from lusser_collector.analysis.selection import LABELS
from lusser_collector.errors import BadInput, Unavailable
from lusser_collector.store.archive.copies import SUPERSEDED, standing_sql
from lusser_collector.store.archive.parts import FORMAT_VERSION, FORMATS
from lusser_collector.store.schema.views import view_select
from lusser_collector.store.sql import SCORED

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

__all__ = ["completion", "failures", "open_archive"]

_VIEWS = ("runs", "steps", "model_calls", "verdicts", "scores")
# Only Lusser can put a packed text together, so `steps.result`, the last column, is left out.
_WHOLE_TEXT = re.compile(r",  -- .*\n.*whole_text.*\n")
_SINCE_FORMAT_2 = {
    "steps": {"signals": "array<string>"},
    "runs": dict.fromkeys(SCORED, "string")
    | {"signals": "array<string>", "risk": "double", "suspect_step": "int"},
}
_NO_SCORES = """run_id string, step int, name string, value double, is_boolean boolean,
    label string, comment string, source string, scored_by string, scored_at timestamp,
    error string, part string"""


def open_archive(spark: SparkSession, *folders: str | os.PathLike[str]) -> None:
    """Makes the temporary views `runs`, `steps`, `model_calls`, `verdicts` and `scores`.

    Each run is in them once. A folder is a path or any URL that Spark can read. Several are
    read as one archive.
    """
    roots = [os.fspath(folder).rstrip("/") for folder in folders]
    if not roots:
        raise BadInput("No archive is named. Give its folder.")
    for root in roots:
        _refuse_newer(spark, root)
    # `runs` is listed first: its file is the last of a part to be written.
    for table in ("runs", "traces", *_VIEWS[1:]):
        found = [rows for root in roots for rows in _read(spark, root, table)]
        rows = found[0]
        for more in found[1:]:
            rows = rows.unionByName(more, allowMissingColumns=True)
        for column, kind in _SINCE_FORMAT_2.get(table, {}).items():
            if column not in rows.columns:
                rows = rows.selectExpr("*", f"cast(null as {kind}) as {column}")
        if table != "runs":
            rows = rows.join(spark.table("archived_runs"), "part", "left_semi")
        rows.createOrReplaceTempView(f"archived_{table}")
    for name, select in SUPERSEDED.items():
        spark.sql(_translate(select)).createOrReplaceTempView(name)
    for table in _VIEWS:
        spark.sql(_translate(standing_sql(table))).createOrReplaceTempView(f"standing_{table}")
    for name in _VIEWS:
        select = _WHOLE_TEXT.sub("\n", view_select(name, "standing_"))
        spark.sql(_translate(select)).createOrReplaceTempView(name)


def completion(spark: SparkSession, by: Sequence[str] = ()) -> DataFrame:
    """The counts behind `History.completion`, with the rate, for each group of labels."""
    names = [by] if isinstance(by, str) else by
    if unknown := [name for name in names if name not in LABELS]:
        raise BadInput(f"Runs have no label {unknown[0]!r}. Choose from {', '.join(LABELS)}.")
    keys = {f"by_{name}": name for name in names}  # the query has a `task` column of its own
    counts = spark.sql(_translate(completion_sql(keys))).withColumnsRenamed(keys)
    return counts.selectExpr("*", "try_divide(completed, finished) as completion_rate")


def failures(spark: SparkSession) -> DataFrame:
    """The counts behind `History.calls`: tool calls by what became of them."""
    return spark.sql(_translate(FAILURES_SQL))


def _refuse_newer(spark: SparkSession, root: str) -> None:
    from pyspark.errors import AnalysisException

    with suppress(AnalysisException):  # no such folder
        spark.read.format("binaryFile").load(f"{root}/v{{[{FORMAT_VERSION + 1}-9],[1-9][0-9]}}")
        raise Unavailable(f"The archive at {root} is a newer Lusser's. Upgrade Lusser.")


def _read(spark: SparkSession, root: str, table: str) -> list[DataFrame]:
    """The table in each format that the archive has."""
    from pyspark.errors import AnalysisException

    found = []
    for version in FORMATS:
        with suppress(AnalysisException):  # no such files
            found.append(spark.read.parquet(f"{root}/v{version}/{table}"))
    if not found and table == "scores":  # which format 1 lacks
        return [spark.createDataFrame([], _NO_SCORES)]
    if not found:
        raise BadInput(f"{root} has no archived runs. Give the folder that `lusser status` names.")
    return found


def _translate(sql: str) -> str:
    try:
        import sqlglot
    except ImportError:
        raise Unavailable("Reading with Spark needs sqlglot. Run `pip install sqlglot`.") from None
    return sqlglot.transpile(sql, read="duckdb", write="spark", comments=False)[0]
