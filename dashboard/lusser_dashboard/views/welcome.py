"""An empty history: how to send the first span."""

from lusser_dashboard.context import PageContext
from lusser_dashboard.markup import draw, el
from lusser_dashboard.parts import heading

FIRST_RUN = """import lusser

@lusser.trace
def search_orders(status):
    return ["A-17"]

with lusser.run("support") as run:
    orders = search_orders("pending")
    run.finish(success=bool(orders))"""


def show(context: PageContext) -> None:
    # Someone who signed in is on another machine, where the loopback address means nothing.
    local = context.collector_url if context.user.is_owner else None
    address = local or (
        "http://localhost:4318" if context.user.is_owner else "https://COLLECTOR:4318"
    )
    exporter = f"export OTEL_EXPORTER_OTLP_ENDPOINT={address}"
    exporter += "\nexport OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf"
    if not context.user.is_owner:
        exporter += '\nexport OTEL_EXPORTER_OTLP_HEADERS="authorization=Bearer%20TOKEN"'
    ways = (
        ("Trace your own functions", f"Run this with LUSSER_URL={address}.", FIRST_RUN),
        ("Point a framework here", "Any agent that sends OpenTelemetry spans will do.", exporter),
        (
            "Import what you have",
            "Traces, transcripts and benchmark results.",
            "lusser import traces.json",
        ),
        ("Or look around first", "A simulated agent, in a history of its own.", "lusser demo"),
    )
    cards = [
        el("section.card", heading(title, note), el("pre", code)) for title, note, code in ways
    ]
    draw(
        el(
            "div.welcome",
            el("h1", "No runs yet"),
            el("p.muted", "Send the first span. It will appear here without a reload."),
            el("div.halves", cards[0], el("div.stack", cards[1:])),
        )
    )
