"""A run's spans as they were stored."""

import streamlit as st

from lusser_collector import History
from lusser_collector.analysis.words import duration
from lusser_dashboard import url
from lusser_dashboard.context import PageContext, Row
from lusser_dashboard.markup import Content, draw, el
from lusser_dashboard.parts import blank, clip, data_fields, fields, moment, parsed, pill
from lusser_dashboard.views.timeline import window

_MOST_SHOWN = 200_000  # characters of one part of a span


def show(context: PageContext, run: Row) -> None:
    spans = context.rows(History.spans, run["run_id"])
    if not spans:
        draw(blank("This run has no spans."))
        return
    here = url.run_link(run["run_id"], tab="spans", page=url.get("page"))
    chosen = next((at for at, span in enumerate(spans) if span["span_id"] == url.get("span")), 0)

    def link(at: int) -> str:
        return f"{here}&span={spans[at]['span_id']}"

    def line(at: int) -> Content:
        span = spans[at]
        return el(
            "a.entry",
            el("code.line.grow", clip(span["name"], 200)),
            span["parent_missing"] and pill("parent missing", "warn"),
            span["status"] == "error" and pill("error", "bad"),
            span["duration_ms"] is not None and el("span.took", duration(span["duration_ms"])),
            href=link(at),
            style=f"--depth:{min(span['depth'], 12)}",
            data_entry=at,
        )

    left, right = st.columns([2, 3])
    with left:
        draw(el("section.card.flush", el("div.pane", window(len(spans), chosen, line, link))))
    with right:
        draw(el("section.card.details", _span(spans[chosen]), data_chosen=chosen))


def _span(span: Row) -> Content:
    facts = {
        "Trace": span["trace_id"],
        "Span": span["span_id"],
        "Parent": span["parent_span_id"],
        "Started": span["started_at"] and moment(span["started_at"]),
        "Status": span["status"],
        "Message": span["status_message"] or None,
    }
    return [
        el("h2", el("code", clip(span["name"], 500))),
        fields(facts, "facts"),
        [
            el("div", el("h3", name.title()), _part(span[name]))
            for name in ("attributes", "events", "links", "resource", "scope")
            if parsed(span[name])
        ],
    ]


def _part(text: str) -> Content:
    if len(text) > _MOST_SHOWN:
        return [
            el("pre", clip(text, _MOST_SHOWN)),
            el("p.muted", "Cut here. The SQL page has all of it."),
        ]
    return data_fields(parsed(text))
