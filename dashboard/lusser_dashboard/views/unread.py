"""A notice of the spans and messages that look like calls, and could not be read."""

from urllib.parse import quote

from lusser_collector import History
from lusser_collector.store.reading.unread import in_words, unread
from lusser_dashboard.context import PageContext, Row
from lusser_dashboard.markup import Html, el
from lusser_dashboard.parts import anchor, notice


def unread_notice(context: PageContext) -> Html | None:
    if not (rows := context.ask(_unread)):
        return None
    example = quote(f"from spans where trace_id = '{rows[0]['trace_id']}'")
    link = anchor("See an example", f"/sql?q={example}")
    return notice(
        "warn", el("b", "Not understood."), f" In the whole history, {in_words(rows)} ", link
    )


def _unread(history: History) -> list[Row]:
    return unread(history.sql)
