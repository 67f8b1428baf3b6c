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
        if query := url.get("q"):
            answer = _answer(context, query)
            if isinstance(answer, str):
                draw(notice("bad", el("p.said", answer)))
            else:
                _result(answer)


def _editor(examples: dict[str, str]) -> None:
    def run(query: str) -> None:
        st.session_state.pop("answer", None)
        url.put(q=query.strip())

    def pick() -> None:
        if title := st.session_state["example"]:
            run(examples[title])

    query = url.get("q") or next(iter(examples.values()))
    # Only a new address replaces the text. A page that refreshes itself must not undo typing.
    if st.session_state.get("edited") != query or "query" not in st.session_state:
        st.session_state["edited"] = st.session_state["query"] = query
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
                max_chars=_LONGEST_QUERY,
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
                partial(_csv, answer),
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
        with card("Chart", "Of the rows shown."):
            _chart(rows, names, numbers)


def _chart(rows: list[Row], names: list[str], numbers: list[str]) -> None:
    with st.container(horizontal=True):
        x = st.selectbox(
            "Label",
            names,
            index=next((at for at, name in enumerate(names) if name not in numbers), 0),
            width=220,
        )
        y = st.selectbox("Value", numbers, index=len(numbers) - 1, width=220)
        series = st.selectbox(
            "Split by",
            [name for name in names if name not in numbers],
            index=None,
            placeholder="Nothing",
            width=220,
        )
    drawn = [row for row in rows if row[y] is not None and math.isfinite(row[y])]
    over_time = all(isinstance(row[x], date) for row in drawn)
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
    if marks:
        chart, height = charts.of_query(marks, x, y, over_time=over_time, split=bool(series))
        charts.plot(chart, "The query's result", height)
    else:
        draw(blank("That column has no number to draw."))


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


def _csv(answer: pa.Table) -> str:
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
