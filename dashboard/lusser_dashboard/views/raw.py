"""A run's spans as they were stored."""

import streamlit as st

from lusser_collector import History
from lusser_collector.analysis.decisions import call_spans
from lusser_collector.analysis.words import duration
from lusser_dashboard import url
from lusser_dashboard.context import PageContext, Row
from lusser_dashboard.markup import Content, draw, el
from lusser_dashboard.parts import blank, clip, data_fields, fields, moment, notice, parsed, pill
from lusser_dashboard.views.neighbours import run_link
from lusser_dashboard.views.windows import stretch, window

_MOST_SPANS = 10  # of one call, drawn at once; the list marks them all
_MOST_SHOWN = 200_000  # characters of one part of a span


def show(context: PageContext, run: Row) -> None:
    spans = context.rows(History.spans, run["run_id"])
    if not spans:
        draw(blank("This run has no spans."))
        return
    here = run_link(run["run_id"], tab="spans")
    chosen = next((at for at, span in enumerate(spans) if span["span_id"] == url.get("span")), 0)

    span_id = spans[chosen]["span_id"]
    of_call = spans_of_call(context, run["run_id"], span_id, url.number("step", 0))
    ids = {span["span_id"] for span in of_call}

    def link(at: int) -> str:
        return f"{here}&span={spans[at]['span_id']}"

    def line(at: int) -> Content:
        span = spans[at]
        return el(
            "a.entry",
            el("code.line.grow", clip(span["name"], 200)),
            len(ids) > 1 and span["span_id"] in ids and pill("this call", "info"),
            span["parent_missing"] and pill("parent missing", "warn"),
            span["status"] == "error" and pill("error", "bad"),
            span["duration_ms"] is not None and el("span.took", duration(span["duration_ms"])),
            href=link(at),
            style=f"--depth:{min(span['depth'], 12)}",
            data_entry=at,
        )

    left, right = st.columns([2, 3])
    with left:
        pane = el("div.pane", window(len(spans), chosen, line, link))
        draw(el("section.card.flush", pane, data_keep=f"spans {stretch(chosen)} {run['run_id']}"))
    with right:
        several = len(of_call) > 1 and notice("info", f"{len(of_call):,} spans describe this call.")
        shown = sorted(of_call, key=lambda span: span["span_id"] != span_id)[:_MOST_SPANS]
        cards = (el("section.card.details", _span(span)) for span in shown)
        draw(el("div.stack", several, cards, data_chosen=chosen, data_keep=f"span {span_id}"))


def spans_of_call(
    context: PageContext, run_id: str, span_id: str | None, step: int | None
) -> list[Row]:
    """All the spans of this step, or else of the call that this span describes."""
    calls = context.rows(call_spans, run_id)
    of_step = [call for call in calls if step and call["step"] == step]
    # A step that has no span of its own is read from a model call's, so model calls come first.
    found = of_step or [call for call in reversed(calls) if span_id in call["span_ids"]]
    ids = {span_id, *(found[0]["span_ids"] if found else ())}
    return [span for span in context.rows(History.spans, run_id) if span["span_id"] in ids]


def _span(span: Row) -> Content:
    facts = {
        "Made by": (parsed(span["scope"]) or {}).get("name") or None,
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
