"""The runs before and after the open one, in the list that it was opened from.

A judged run leaves its place in a list, and new runs arrive at the top. So the order is kept as
it was when the reader left the list, and runs that join it later go to the end.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import streamlit as st

from lusser_collector import History
from lusser_collector.analysis.verdicts import reviewed
from lusser_dashboard import url
from lusser_dashboard.context import PageContext
from lusser_dashboard.views import review, runs


class Neighbours(NamedTuple):
    """Links, or None where there is no such run."""

    before: str | None
    after: str | None
    to_review: str | None  # the next one that no person has judged


@dataclass
class _Order:
    listing: url.Params
    offset: int  # of the first run, in the whole list
    ids: list[str] = field(default_factory=list)


def run_link(run_id: str, **values: Any) -> str:
    """A link to a run that remembers the list that the reader came from."""
    return url.run_link(run_id, **(url.kept(("page", "queue")) | values))


def find(context: PageContext, run_id: str) -> Neighbours:
    order = _order(context, run_id)
    here = order.ids.index(run_id)
    done = {run_id, *context.ask(reviewed, order.ids)}
    places = (*range(here + 1, len(order.ids)), *range(here))

    def link(at: int) -> str | None:
        if not 0 <= at < len(order.ids):
            return None
        page = 1 if url.get("queue") else (order.offset + at) // runs.PAGE + 1
        return run_link(order.ids[at], page=page if page > 1 else None)

    to_review = next((at for at in places if order.ids[at] not in done), -1)
    return Neighbours(
        link(here - 1), link(here + 1), link(to_review) or _first_unreviewed(context, run_id)
    )


def _order(context: PageContext, run_id: str) -> _Order:
    listing = url.params(*url.LISTING, "queue")
    order: _Order | None = None if st.session_state["arrived"] else st.session_state.get("order")
    if not order or order.listing != listing or run_id not in order.ids:
        order = _Order(listing, max(0, url.number("page", 1) - 2) * runs.PAGE)
    place = order.ids.index(run_id) if order.ids else 0
    limit = (place // runs.PAGE + 3) * runs.PAGE
    if url.get("queue"):
        rows = review.queue(context, limit)
    else:
        rows = context.rows(History.runs, url.listing(), limit=limit, offset=order.offset)
    ids = list(dict.fromkeys([*order.ids, *(row["run_id"] for row in rows)]))
    order.ids = ids if run_id in ids else [run_id, *ids]
    st.session_state["order"] = order
    return order


def _first_unreviewed(context: PageContext, run_id: str) -> str | None:
    """Beyond the runs whose order is kept. The queue holds only unjudged runs, so it has none."""
    if url.get("queue"):
        return None
    rows = context.rows(History.runs, replace(url.listing(), unreviewed=True), limit=2)
    return next((run_link(it["run_id"], page=None) for it in rows if it["run_id"] != run_id), None)
