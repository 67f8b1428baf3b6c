"""The values that there are to filter by, and why a filter matches nothing."""

from dataclasses import replace
from difflib import get_close_matches

import pyarrow as pa

from lusser_collector.analysis.conditions import ERROR, RESULT, deviations_sql
from lusser_collector.analysis.filter import Filter, given
from lusser_collector.analysis.score_conditions import ScoreCondition
from lusser_collector.analysis.selection import LABELS, PATTERN, Selection
from lusser_collector.analysis.tables import make_table
from lusser_collector.analysis.words import listed

_MOST = 1000
_RECENT = 5_000
_VALUES_OF_AN_ATTRIBUTE = 20
_SOURCES = {
    "outcome": "select outcome as value from runs",
    "environment": "select environment as value from runs",
    "user": "select principal as value from runs",
    "flag": "select unnest(flags) as value from runs where flagged",
    "signal": "select unnest(signals) as value from runs",
    "score": "select name as value from scores semi join runs using (run_id) where latest",
    "tool": "select tool as value from steps",
    "failure": "select failure as value from steps where status = 'failed'",
    "error": f"select {ERROR} as value from steps where status = 'failed'",
    "argument": "select unnest(invalid_arguments) as value from steps",
    "result": f"select {RESULT} as value from steps",
    "deviation": f"select finding as value from ({deviations_sql('runs')})",
    # Every page offers these, and reading the attributes of all runs would slow each page down.
    "where": f"""
        select concat(key, '=', value ->> '$') as value from (
            select attributes from runs order by started_at desc limit {_RECENT}
        ), json_each(attributes)
        where type not in ('OBJECT', 'ARRAY', 'NULL') and not contains(key, '=')
        qualify dense_rank() over (partition by key order by value ->> '$')
            <= {_VALUES_OF_AN_ATTRIBUTE}""",
    "attribute": "select unnest(json_keys(attributes)) as value from runs",
}


def values(selection: Selection, name: str, limit: int | None = _MOST) -> pa.Table:
    source = _SOURCES.get(name) or f"select {selection.label(name)} as value from runs"
    if name == "pattern":
        source = f"select {PATTERN} as value from runs where {selection.lost}"
    rows = selection.rows(
        f"""
        select value, count(*) as count from ({source}) where value is not null
        group by value order by count desc, value limit $limit""",
        limit=limit,
    )
    return make_table(rows, value=str, count=int)


def attribute_names(selection: Selection) -> list[str]:
    return _known(selection, "attribute")


def why_empty(selection: Selection) -> str | None:
    """None when some run matches."""
    if _has_runs(selection):
        return None
    everything = Selection(selection.connection)
    if not _has_runs(everything):
        return "No runs are recorded yet. Run an agent with Lusser, or try `lusser import FILE`."
    conditions = given(selection.filter)
    where = conditions.pop("where", {})
    alone = [
        (name, value, replace(Filter(), **{name: value})) for name, value in conditions.items()
    ]
    alone += [(name, value, Filter(where={name: value})) for name, value in where.items()]
    for name, value, filter in alone:
        if not _has_runs(Selection(selection.connection, filter)):
            return _unmatched(everything, name, value, is_label=bool(filter.where))
    return f"No run meets all of {', '.join(name for name, _, _ in alone)} at once. Drop one."


def _unmatched(everything: Selection, name: str, value: object, *, is_label: bool) -> str:
    if is_label and name not in LABELS:
        name = name.removeprefix("attributes.")
        if name not in (names := attribute_names(everything)):
            return f"No run has the attribute {name!r}. {_offer(name, names)}"
        known = _known(everything, f"attributes.{name}")
    elif name in ("since", "until"):
        first, last = everything.row("select min(started_at), max(started_at) from runs").values()
        if first is None:
            return f"No run has a start time, so {name} matches none. Leave it out."
        word = "at or after" if name == "since" else "before"
        extent = f"{first:%Y-%m-%d %H:%M} to {last:%Y-%m-%d %H:%M %Z}"
        return f"No run started {word} {value:%Y-%m-%d %H:%M %Z}. They span {extent}."
    elif name in ("flagged", "unreviewed", "verified"):
        return f"No run is {name}."
    elif name == "false_success":
        return "No run is a false success."
    elif name in ("audit", "risky"):
        return "No run needs a verdict: each has one, failed outright or has not finished."
    elif name == "first_failure":
        return "No run has a failed step."
    elif name == "score":
        asked = ScoreCondition.read(str(value))
        if asked.name in (known := _known(everything, name)):
            return f"No run has a score that meets {value!r}. See `lusser report` for its values."
        value = asked.name
    elif name == "search":
        return f"No run holds the text {value!r}."
    elif name == "user" and "@" in str(value):
        return (
            f"No run is for {value!r}. An address is stored as a keyed hash: give it whole. "
            "Agents on another machine need the same LUSSER_FINGERPRINT_KEY as this one."
        )
    else:
        known = _known(everything, name)
    return f"No run has the {name} {value!r}. {_offer(str(value), known)}"


def _offer(asked: str, known: list[str]) -> str:
    if not known:
        return "None has one at all."
    nearest = get_close_matches(asked, known)
    return f"Choose from {listed([*nearest, *(each for each in known if each not in nearest)])}."


def _known(selection: Selection, name: str) -> list[str]:
    return list(values(selection, name)["value"].to_pylist())


def _has_runs(selection: Selection) -> bool:
    return bool(selection.rows("select 1 from runs limit 1"))
