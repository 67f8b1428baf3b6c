"""What waits for a person: calls to approve, and outcomes to settle."""

import json
from collections.abc import Sequence
from functools import partial

import streamlit as st

from lusser import Approval, Principal
from lusser_collector import History
from lusser_collector.analysis.hints import brief_steps
from lusser_collector.errors import BadInput
from lusser_dashboard import url
from lusser_dashboard.context import PageContext
from lusser_dashboard.controls import act
from lusser_dashboard.markup import Content, Html, draw, el
from lusser_dashboard.parts import (
    Column,
    anchor,
    blank,
    clip,
    data_fields,
    fields,
    moment,
    notice,
    parsed,
    pill,
    table,
    tone_of,
)
from lusser_dashboard.views.timeline import call, confidence, tags

_MOST_LISTED = 200
_MOST_STEPS = 20
_STATES = {
    "pending": "needs approval",
    "unknown": "outcome unknown",
    "approved": "approved, not yet run",
}


def show(context: PageContext) -> None:
    draw(el("h1", "Approvals"), el("p.muted", "Calls that wait for a person, oldest first."))
    if not context.user.may_review:
        draw(notice("info", "Only a reviewer can see and answer these: their arguments are exact."))
        return
    waiting = context.waiting()
    chosen = _chosen(context, waiting)
    if chosen is None:
        hint = "A call to an irreversible tool waits here until someone approves it."
        draw(el("section.card", blank(el("b", "Nothing is waiting."), el("br"), hint)))
        return
    left, right = st.columns([1, 2])
    with left:
        lines = [_line(each, each.id == chosen.id) for each in waiting[:_MOST_LISTED]]
        more = len(waiting) > _MOST_LISTED and blank(f"And {len(waiting) - _MOST_LISTED:,} more.")
        draw(
            el(
                "section.card.flush",
                el("div.pane", lines or blank("Nothing else is waiting."), more),
            )
        )
    with right, st.container(key="card-request"):
        draw(_request(chosen))
        with st.container():
            if chosen.state in ("pending", "unknown"):
                _form(context, chosen)
            else:
                draw(_answer(chosen))
        draw(_earlier_steps(context, chosen))


def _chosen(context: PageContext, waiting: Sequence[Approval]) -> Approval | None:
    """The selected request. It stays once answered, so that a second click cannot hit another."""
    if asked := url.get("id"):
        id, run_id = asked, url.get("run")
    elif st.session_state["arrived"] or not st.session_state.get("approval"):
        st.session_state["approval"] = (waiting[0].id, waiting[0].run_id) if waiting else None
        return waiting[0] if waiting else None
    else:
        id, run_id = st.session_state["approval"]
    if found := next((each for each in waiting if each.id == id), None):
        return found
    of_run = context.approvals.list(all=True, run_id=run_id) if run_id else []
    if found := next((each for each in of_run if each.id == id), None):
        return found
    raise BadInput(f"No request with the id {id!r} is waiting. See `lusser approvals --all`.")


def _line(approval: Approval, is_chosen: bool) -> Html:
    about = f"{clip(approval.agent, 60)} · {moment(approval.requested_at, seconds=False)}"
    asked = call({"tool": approval.tool, "arguments": json.dumps(approval.arguments)})
    return el(
        "a.entry",
        el("div.grow", el("span.line", asked), el("span.line.under", _state(approval), about)),
        href=url.link("approvals", id=approval.id, run=approval.run_id),
        style="--depth:0",
        aria_current="true" if is_chosen else None,
    )


def _state(approval: Approval) -> Html:
    return pill(_STATES.get(approval.state, approval.state), tone_of(approval.state))


def _request(approval: Approval) -> Html:
    facts: dict[str, Content] = {
        "Agent": clip(approval.agent, 100),
        "For": clip(approval.principal.id, 100) if approval.principal else None,
        "Confidence": None if approval.confidence is None else f"{approval.confidence:.2f}",
        "Requested": moment(approval.requested_at),
        "Expires": moment(approval.expires_at) if approval.state == "pending" else None,
        "Needs the role": approval.role,
        "Request": el("code", approval.id),
    }
    unknown = (
        "This call started, and nobody knows whether it had its effect. "
        "Look in the system that it acts on, then say what you found."
    )
    return el(
        "div.stack",
        el("div.row", el("h2", el("code.tool", clip(approval.tool, 200))), _state(approval)),
        approval.state == "unknown" and notice("warn", unknown),
        fields(facts, "facts"),
        el(
            "div.exact",
            el("h3", "Exact arguments, with secrets masked"),
            data_fields(approval.arguments),
        ),
    )


def _form(context: PageContext, approval: Approval) -> None:
    key = f"answer-{approval.id}"
    pending = approval.state == "pending"
    with st.form(key, border=False, enter_to_submit=False):
        row = st.container(horizontal=True, vertical_alignment="bottom")
        row.text_input(
            "Reason",
            key=f"{key}-reason",
            placeholder="The agent is told why it was rejected" if pending else "How you know",
            max_chars=2000,
        )
        if not pending:
            row.text_input(
                "Result", key=f"{key}-result", placeholder="If it happened: text or JSON"
            )
        labels = ("Approve", "Reject") if pending else ("It happened", "It did not happen")
        for label, yes in zip(labels, (True, False), strict=True):
            row.form_submit_button(
                label,
                key=f"{key}-{yes}",
                type="primary" if yes and pending else "secondary",
                on_click=act,
                args=(partial(_decide, context, approval, yes, key),),
            )


def _decide(context: PageContext, approval: Approval, yes: bool, key: str) -> str:
    user, approvals = context.reviewer(), context.approvals
    # The owner has every role, as on the command line, because they could edit the ledger.
    roles = filter(None, [approval.role]) if user.is_owner else user.roles
    by, reason = (
        Principal(user.name, [*roles]),
        st.session_state[f"{key}-reason"].strip() or None,
    )
    if approval.state == "unknown":
        result = parsed(st.session_state[f"{key}-result"].strip()) if yes else None
        approvals.settle(approval.id, happened=yes, by=by, result=result, reason=reason)
        return f"Settled {clip(approval.tool, 60)}."
    (approvals.approve if yes else approvals.reject)(approval.id, by=by, reason=reason)
    return f"{'Approved' if yes else 'Rejected'} {clip(approval.tool, 60)}."


def _answer(approval: Approval) -> Html:
    if approval.settled_by:
        found = "it happened" if approval.state == "done" else "it did not happen"
        message, why = f"Settled by {approval.settled_by}: {found}", approval.note
    elif approval.approved is not None:
        verb = "Approved" if approval.approved else "Rejected"
        message, why = (
            f"{verb} by {approval.decided_by or 'the application'}, {moment(approval.decided_at)}",
            approval.reason,
        )
    else:
        message, why = f"This request is {approval.state}", approval.note
    later = approval.state == "approved" and el(
        "p.muted", "It runs when the application resumes it."
    )
    return notice(tone_of(approval.state), el("b", message), why and el("p", why), later)


def _earlier_steps(context: PageContext, approval: Approval) -> Html:
    try:
        [run] = context.rows(History.run, approval.run_id)
    except BadInput:  # the ledger can be ahead of the spans, or they may go elsewhere
        flagged = (
            el("li", f"Step {each['step']}, {each['tool']}: {', '.join(each['flags'])}")
            for each in approval.earlier_flags
        )
        return el("div", el("p.muted", "The run's spans have not arrived."), el("ul", flagged))
    steps = [row for row in context.rows(brief_steps, run["run_id"]) if row["step"] < approval.step]
    link = partial(url.link, "run", run=run["run_id"])
    return el(
        "div.stack.lead-up",
        el(
            "div.row",
            el("h2", "How it got here"),
            el("span.muted", "The run is"),
            pill(run["outcome"]),
            el("span.grow"),
            anchor("Open the run →", link(step=approval.step)),
        ),
        run["input"] and el("div", el("h3", "Asked"), el("p.said", run["input"])),
        table(
            steps[-_MOST_STEPS:],
            Column("Step", lambda row: row["step"], "tight"),
            Column(
                "Call and result",
                lambda row: [
                    anchor(call(row), link(step=row["step"]), "line"),
                    el(
                        "span.line.muted.small",
                        tags(row),
                        " ",
                        clip(row["error"] or row["result_preview"], 200),
                    ),
                ],
                "fill",
            ),
            Column("", lambda row: row["confidence"] is not None and confidence(row), "tight"),
        )
        if steps
        else el("p.muted", "It is the run's first step."),
    )
