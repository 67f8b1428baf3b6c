"""What waits for a person, and what people have answered."""

from collections.abc import Sequence

import streamlit as st

from lusser import Approval
from lusser_collector.analysis.decisions import answers, in_words
from lusser_dashboard import url
from lusser_dashboard.calls import call
from lusser_dashboard.context import PageContext
from lusser_dashboard.markup import Content, Html, draw, el
from lusser_dashboard.parts import blank, clip, moment, notice
from lusser_dashboard.views import request

_MOST_LISTED = 200


def show(context: PageContext) -> None:
    if not context.user.may_review:
        only = "Only a reviewer can see and answer these: their arguments are exact."
        draw(el("div.stack", el("h1", "Approvals"), notice("info", only)))
        return
    is_answered, waiting = bool(url.get("answered")), context.waiting()
    draw(el("h1", "Approvals"), _tabs(is_answered, len(waiting)))
    listed = context.approvals.answered() if is_answered else waiting
    chosen = _chosen(context, listed, is_answered)
    if chosen is None:
        nothing = "No request has been answered." if is_answered else "Nothing is waiting."
        hint = "A call to an irreversible tool waits here until someone approves it."
        draw(el("section.card", blank(el("b", nothing), el("br"), hint)))
        return
    left, right = st.container(key="requests").columns([1, 2])
    with left:
        lines = [_line(each, each.id == chosen.id, is_answered) for each in listed[:_MOST_LISTED]]
        more = len(listed) > _MOST_LISTED and blank(f"And {len(listed) - _MOST_LISTED:,} more.")
        pane = el("div.pane", lines or blank("Nothing else is waiting."), more)
        draw(el("section.card.flush", pane, data_keep=f"requests {is_answered}"))
    with right, st.container(key="card-request"):
        others = (each for each in waiting if each.id != chosen.id)
        following = None if is_answered else next(others, None)
        request.show(context, chosen, url.link("approvals", id=following.id) if following else None)


def _tabs(is_answered: bool, waiting: int) -> Html:
    def tab(title: str, answered: bool) -> Html:
        current = "page" if answered == is_answered else None
        return el("a", title, href=url.link("approvals", answered=answered), aria_current=current)

    order = "The latest first" if is_answered else "The oldest first"
    return el(
        "div.tabs.spaced",
        tab(f"Waiting ({waiting:,})", False),
        tab("Answered", True),
        el("span.grow"),
        el("span.muted.small", order),
    )


def _chosen(context: PageContext, listed: Sequence[Approval], is_answered: bool) -> Approval | None:
    """The selected request. It stays once answered, so that a second click cannot hit another."""
    state = st.session_state
    tab, id = state.get("request", (None, None))
    if asked := url.get("id"):
        tab, id = None, asked
    elif state["arrived"] or tab != is_answered or not id:
        tab, id = is_answered, listed[0].id if listed else None
    state["request"] = tab, id
    if id is None:
        return None
    return next((each for each in listed if each.id == id), None) or context.approvals.get(id)


def _line(approval: Approval, is_chosen: bool, is_answered: bool) -> Html:
    about: Content = f"{clip(approval.agent, 60)} · {moment(approval.requested_at, seconds=False)}"
    if is_answered:
        *_, last = answers(approval)
        about = f"{clip(in_words(last), 100)} · {moment(last['at'], seconds=False)}"
    return el(
        "a.entry",
        el(
            "div.grow",
            el("span.line", call(approval.tool, approval.arguments)),
            el("span.line.under", not is_answered and request.state(approval), about),
        ),
        href=url.link("approvals", id=approval.id, answered=is_answered),
        style="--depth:0",
        aria_current="true" if is_chosen else None,
    )
