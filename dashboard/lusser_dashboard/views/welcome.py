"""A history without runs: how to send the first, and what has arrived instead."""

from urllib.parse import urlsplit

import pyarrow as pa
import streamlit as st

from lusser_collector import History
from lusser_collector.analysis.words import counted, listed
from lusser_collector.client import connect
from lusser_collector.client.hosts import hostname, is_loopback
from lusser_collector.server.ports import authority
from lusser_dashboard.context import PageContext, Row
from lusser_dashboard.markup import Html, draw, el
from lusser_dashboard.parts import anchor, clip, heading, notice
from lusser_dashboard.views.unread import unread_notice

FIRST_RUN = """import lusser

@lusser.trace
def search_orders(status):
    return ["A-17"]

with lusser.run("support") as run:
    orders = search_orders("pending")
    run.finish(success=bool(orders))"""


def show(context: PageContext) -> None:
    address = _address(context)
    tracer = [f"export LUSSER_URL={address}"]
    exporter = [
        f"export OTEL_EXPORTER_OTLP_ENDPOINT={address}",
        "export OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf",
    ]
    first = []
    if context.settings.needs_sign_in:
        command = "lusser token add my-agent --rights send,read"
        first = [
            _card("First, make a token", "On the collector's machine. It prints TOKEN.", command)
        ]
        tracer.append("export LUSSER_TOKEN=TOKEN")
        exporter.append('export OTEL_EXPORTER_OTLP_HEADERS="authorization=Bearer%20TOKEN"')
    if not context.collector_url:
        first.append(_card("First, start the collector", "None is running.", "lusser serve"))
    settings = "\n".join(tracer)
    own = _card("Trace your own functions", "Set this, then run the program.", settings, FIRST_RUN)
    others = (
        _card(
            "Point a framework here",
            "Any agent that sends OpenTelemetry spans will do.",
            "\n".join(exporter),
        ),
        _card(
            "Import what you have",
            "Traces, transcripts and benchmark results.",
            f"{settings}\nlusser import traces.json",
        ),
        _card(
            "Or look around first",
            "A simulated agent, in a history and a dashboard of its own.",
            "LUSSER_HOME=$(mktemp -d) lusser demo",
        ),
    )
    arrived = context.rows(_span_names)
    draw(
        el(
            "div.welcome",
            el("h1", "No runs yet"),
            _not_runs(arrived)
            if arrived
            else el("p.muted", "Send the first span. It will appear here without a reload."),
            unread_notice(context),
            el("div.halves", el("div.stack", first, own), el("div.stack", others)),
        )
    )


def _card(title: str, note: str, *code: str) -> Html:
    return el("section.card", heading(title, note), (el("pre", each) for each in code))


def _address(context: PageContext) -> str:
    """Where agents reach the collector. The dashboard's own connection may be a private port."""
    if not context.collector_url:
        return "http://localhost:4318"
    if not is_loopback(urlsplit(context.collector_url).hostname or ""):
        return context.collector_url
    with connect(token=context.user.token) as connection:
        address: str = connection.status()["collector"]["addresses"]["http"]
    place = urlsplit(address)
    if place.hostname not in ("0.0.0.0", "::") or not place.port:
        return address
    # The collector listens on every address, so the name by which the browser came here works.
    host = hostname(st.context.headers.get("host", "localhost"))
    return f"{place.scheme}://{authority(host, place.port)}"


def _span_names(history: History) -> pa.Table:
    return history.sql("""
        select name, (sum(count(*)) over ())::bigint as total from spans
        group by name order by count(*) desc, name limit 4""")


def _not_runs(names: list[Row]) -> Html:
    seen = listed([clip(row["name"], 60) for row in names], 3)
    return notice(
        "info",
        el("b", f"{counted(names[0]['total'], 'span')} arrived"),
        f" ({seen}), so sending works. A run needs a span for a tool call, a model call or an "
        "agent: turn on your framework's GenAI instrumentation. ",
        anchor("See the spans", "/sql?q=from%20spans%20limit%20100"),
    )
