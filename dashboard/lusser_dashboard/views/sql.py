"""Any question, in SQL."""

import math
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from itertools import groupby
from typing import Any

import pyarrow as pa
import streamlit as st

from lusser_collector import History
from lusser_collector.analysis.catalogue import examples
from lusser_collector.analysis.words import counted
from lusser_collector.common.rendering import names_and_rows, to_csv, to_json
from lusser_collector.errors import BadInput
from lusser_dashboard import charts, url
from lusser_dashboard.context import PageContext, Row
from lusser_dashboard.markup import Content, Html, draw, el
from lusser_dashboard.parts import Column, anchor, blank, card, clip, notice, panel, table, zone

MOST_ROWS = 100_000
MOST_SHOWN = 200
_MOST_BARS = 40
_MOST_CELLS = 5_000
_LONGEST_CELL = 1_000
_LONGEST_QUERY = 6_000  # it must fit in a URL


def show(context: PageContext) -> None:
    draw(el("h1", "SQL"), el("p.muted", "One read-only DuckDB query over the whole history."))
    left, right = st.columns([3, 1])
    with right:
        draw(panel("Tables", None, _schema(context.rows(History.schema))))
    with left:
        _editor(examples())
        progress, place = st.container(), st.container(key="answer")
        if length := st.session_state.get("too long"):
            with place:
                draw(notice("bad", _too_long(length)))
        elif query := url.get("q"):
            with progress:
                answer = _answer(context, query)
            with place:
                if isinstance(answer, str):
                    draw(notice("bad", el("p.said", answer)))
                else:
                    _result(answer)


def _too_long(length: int) -> str:
    return (
        f"This query has {length:,} characters, and this page takes {_LONGEST_QUERY:,}, so that "
        "it fits in a link. Shorten it, or run it with `lusser sql`."
    )


def _editor(examples: dict[str, str]) -> None:
    def run(query: str) -> None:
        st.session_state.pop("answer", None)
        is_too_long = len(query := query.strip()) > _LONGEST_QUERY
        st.session_state["too long"] = is_too_long and len(query)
        if not is_too_long:
            url.put(q=query)

    def pick() -> None:
        if title := st.session_state["example"]:
            run(examples[title])

    query = url.get("q") or next(iter(examples.values()))
    # Only a new address replaces the text. A page that refreshes itself must not undo typing.
    if st.session_state.get("edited") != query or "query" not in st.session_state:
        st.session_state["edited"] = st.session_state["query"] = query
        st.session_state["too long"] = False
        st.session_state["example"] = next(
            (t for t, sql in examples.items() if sql.strip() == query.strip()), None
        )
    with st.container(key="card-query"):
        st.selectbox(
            "Example",
            examples,
            index=None,
            key="example",
            on_change=pick,
            placeholder="Start from an example",
            label_visibility="collapsed",
        )
        with st.form("editor", border=False):
            st.text_area(
                "Query",
                key="query",
                height=190,
                label_visibility="collapsed",
            )
            st.form_submit_button(
                "Run",
                type="primary",
                icon=":material/play_arrow:",
                on_click=lambda: run(st.session_state["query"]),
            )


def _answer(context: PageContext, query: str) -> pa.Table | str:
    """The rows, or what is wrong with the query. It runs when asked, not at each new span."""
    if st.session_state.get("answer", (None,))[0] != query:
        try:
            with st.spinner("Running the query…", show_time=True):
                answer = context.history.sql(query, max_rows=MOST_ROWS)
        except BadInput as error:
            answer = str(error)
        st.session_state["answer"] = query, answer
    return st.session_state["answer"][1]


def _result(answer: pa.Table) -> None:
    most = max(1, min(MOST_SHOWN, _MOST_CELLS // answer.num_columns))
    names, rows = names_and_rows(answer.slice(0, most))
    numbers = [
        name for name, kind in zip(names, answer.schema.types, strict=True) if _is_number(kind)
    ]
    with st.container(key="card-result"):
        with st.container(horizontal=True, vertical_alignment="center"):
            cut = len(rows) < len(answer) and el(
                "span.muted", f" The first {len(rows):,} are shown; the download has all."
            )
            draw(el("b", counted(len(answer), "row")), cut)
            st.download_button(
                "Download CSV",
                partial(as_csv, answer),
                "query.csv",
                "text/csv",
                on_click="ignore",
                icon=":material/download:",
                type="tertiary",
            )
        columns = (
            Column(name, partial(_cell, name), "number" if name in numbers else "")
            for name in names
        )
        draw(el("div.result", table(rows, *columns, empty="No rows.")))
    if numbers and len(rows) > 1 and answer.num_columns > 1:
        with card("Chart", "One mark for each row shown. Nothing is added up."):
            _chart(rows, names, numbers)


def _chart(rows: list[Row], names: list[str], numbers: list[str]) -> None:
    labels = [name for name in names if name not in numbers]
    x, y, series = _first_choices(rows, labels or names[:1], numbers)
    with st.container(horizontal=True):
        x = st.selectbox("Label", names, index=names.index(x), width=220)
        y = st.selectbox("Value", numbers, index=numbers.index(y), width=220)
        at = labels.index(series) if series else None
        series = st.selectbox("Split by", labels, index=at, placeholder="Nothing", width=220)
    drawn = [row for row in rows if row[y] is not None and math.isfinite(row[y])]
    if len(drawn) < len(rows):
        draw(
            el(
                "p.muted.small",
                f"Left out, for want of a value: {counted(len(rows) - len(drawn), 'row')}.",
            )
        )
    # A single day gives a time axis nothing to show.
    over_time = (
        all(isinstance(row[x], date) for row in drawn) and len({row[x] for row in drawn}) > 1
    )
    if not over_time and len(drawn) > _MOST_BARS:
        drawn = drawn[:_MOST_BARS]
        draw(el("p.muted.small", f"Only the first {_MOST_BARS} are drawn."))
    marks = [
        {
            "x": _instant(row[x]) if over_time else clip(_text(row[x]), 80),
            "y": float(row[y]),
            "series": clip(_text(row[series]), 80) if series else "",
        }
        for row in drawn
    ]
    if series and len({mark["series"] for mark in marks}) > len(charts.SERIES):
        draw(el("p.muted.small", f"There are {len(charts.SERIES)} colours, so some repeat."))
    if marks:
        chart, height = charts.of_query(marks, x, y, over_time=over_time, split=bool(series))
        charts.plot(chart, "The query's result", height)
    else:
        draw(blank("That column has no number to draw."))


def _first_choices(
    rows: list[Row], labels: list[str], numbers: list[str]
) -> tuple[str, str, str | None]:
    """The label, the value and the split: a time if there is one, and a rate before a count."""

    def holding(kind: type, names: list[str]) -> str | None:
        return next((it for it in names if any(isinstance(row[it], kind) for row in rows)), None)

    time = holding(date, labels)
    x, y = time or labels[0], holding(float, numbers) or numbers[-1]
    has_repeats = len({_text(row[x]) for row in rows}) < len(rows)
    splits = (
        name
        for name in labels
        if name != x and len({_text(row[name]) for row in rows}) <= len(charts.SERIES)
    )
    return x, y, next(splits, None) if time or has_repeats else None


def _instant(day: date) -> float:
    at = day if isinstance(day, datetime) else datetime(day.year, day.month, day.day, tzinfo=zone())
    return (at if at.tzinfo else at.replace(tzinfo=zone())).timestamp() * 1000


def _is_number(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    )


def _cell(name: str, row: Row) -> Content:
    text = clip(_text(row[name]), _LONGEST_CELL)
    if name == "run_id" and isinstance(row[name], str):
        return el("div", anchor(text, url.link("run", run=row[name])))
    return el("div.muted" if row[name] is None else "div", text)


def _text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.10g}"
    if isinstance(value, datetime):
        return f"{value.isoformat(' ').removesuffix('+00:00')} {value.tzname() or ''}".strip()
    return str(value) if isinstance(value, str | date | Decimal) else to_json(value)


def as_csv(answer: pa.Table) -> str:
    return to_csv(*names_and_rows(answer))


def _schema(columns: list[Row]) -> Html:
    return el(
        "div.schema",
        (
            el(
                "details",
                el("summary", el("code.tool", name), el("span.line-below.muted.small", comment)),
                el(
                    "dl",
                    (
                        [
                            el(
                                "dt",
                                el("code", row["column"]),
                                " ",
                                el("span.muted", row["type"].lower()),
                            ),
                            el("dd.muted", row["comment"]),
                        ]
                        for row in rows
                    ),
                ),
            )
            for (name, comment), rows in groupby(
                columns, lambda row: (row["table"], row["table_comment"])
            )
        ),
    )
