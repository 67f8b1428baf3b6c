"""Verdicts and scores by their time, archived ones too. `name` is that of their spans."""

from collections.abc import Iterator, Mapping

from lusser.rules import conventions
from lusser_collector.common.records import Verdict
from lusser_collector.store.contents import Query
from lusser_collector.store.reading.pages import Page
from lusser_collector.store.rows import SCORE_COLUMNS, score_from
from lusser_collector.store.sql import literal

_FIRST_PAGE, _LARGEST_PAGE = 250, 16_000
_TABLES = {
    conventions.VERDICT: ("whole.verdicts", "judged_at"),
    conventions.SCORE: ("whole.scores", "scored_at"),
}
_VERDICT_COLUMNS = "subject as run_id, success, source, judged_by, judged_at, note"
# The column behind each attribute that is commonly searched for.
_SEARCHED = {
    conventions.VERDICT: {
        conventions.RUN_ID: "subject",
        conventions.SUCCESS: "success::varchar",
        conventions.VERDICT_SOURCE: "source",
        conventions.VERDICT_BY: "judged_by",
    },
    conventions.SCORE: {
        conventions.RUN_ID: "subject",
        conventions.SCORE_NAME: "name",
        conventions.SCORE_LABEL: "label",
        conventions.SCORE_SOURCE: "source",
        conventions.SCORE_BY: "scored_by",
    },
}


def has_assessments(query: Query, name: str) -> bool:
    return len(query(f"select 1 from {_TABLES[name][0]} limit 1", None)) > 0


def newest_assessments(
    query: Query, name: str, since: int, until: int, attributes: Mapping[str, str]
) -> Iterator[Page]:
    """Those between two times in nanoseconds. Some may lack the attributes that were asked for."""
    table, at = _TABLES[name]
    conditions = [f"greatest(0, epoch_us({at})) between {since // 1000} and {until // 1000}"]
    conditions += [
        f"{column} = {literal(attributes[key])}"
        for key, column in _SEARCHED[name].items()
        if key in attributes
    ]
    columns = _VERDICT_COLUMNS if name == conventions.VERDICT else SCORE_COLUMNS
    sql = f"""
        from (select distinct {columns} from {table} where {" and ".join(conditions)})
        order by {at} desc, columns(*)"""
    start, count = 0, _FIRST_PAGE
    while rows := query(f"{sql} limit {count} offset {start}", None).to_pylist():
        if name == conventions.VERDICT:
            yield Page(verdicts=[(Verdict(**row), "") for row in rows])
        else:
            yield Page(scores=[(score_from(row), "") for row in rows])
        start, count = start + count, min(4 * count, _LARGEST_PAGE)
