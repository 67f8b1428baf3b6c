"""One request: its exact arguments, what an approver should know, and the form that answers it."""

from functools import partial

from lusser import Approval
from lusser.ledger.requests import same_name
from lusser.rules.conventions import LOW_CONFIDENCE_THRESHOLD
from lusser_collector import History
from lusser_collector.analysis.decisions import answers, call_spans, run_of_request
from lusser_collector.analysis.hints import brief_steps
from lusser_collector.analysis.words import counted
from lusser_dashboard import forms, url
from lusser_dashboard.calls import step_call
from lusser_dashboard.context import PageContext, Row
from lusser_dashboard.markup import Content, Html, draw, el
from lusser_dashboard.parts import (
    Column,
    anchor,
    clip,
    data_fields,
    fields,
    moment,
    notice,
    pill,
    table,
    tone_of,
)
from lusser_dashboard.users import User
from lusser_dashboard.views.answers import record
from lusser_dashboard.views.timeline import confidence, tags

_MOST_STEPS = 20
_STATES = {
    "pending": "needs approval",
    "unknown": "outcome unknown",
    "approved": "approved, not yet run",
}


def show(context: PageContext, approval: Approval, next_link: str | None) -> None:
    run_id = context.ask(run_of_request, approval.run_id, approval.id)
    steps = context.rows(brief_steps, run_id) if run_id else []
    own = next((step for step in steps if step["approval_id"] == approval.id), None)
    number = own["step"] if own else approval.step
    error = None
    if run_id and (approval.state == "unknown" or approval.settled_by):
        calls = context.rows(call_spans, run_id)
        error = next((it["first_error"] for it in calls if approval.id in it["approval_ids"]), None)
    subject = forms.subject("approvals", id=approval.id, state=approval.state)
    draw(_request(approval, own, error, subject))
    if approval.state in ("pending", "unknown"):
        draw(_form(context.reviewer, approval, subject))
    else:
        draw(_ending(approval, next_link))
    draw(_lead_up(context, run_id, steps, number) if run_id else _flags_alone(approval))


def state(approval: Approval) -> Html:
    return pill(_STATES.get(approval.state, approval.state), tone_of(approval.state))


def _request(approval: Approval, step: Row | None, error: str | None, subject: str) -> Html:
    is_pending = approval.state == "pending"
    facts: dict[str, Content] = {
        "Agent": clip(approval.agent, 100),
        "For": clip(approval.principal.id, 100) if approval.principal else None,
        "Conversation": approval.conversation and clip(approval.conversation, 100),
        "Confidence": None if approval.confidence is None else f"{approval.confidence:.2f}",
        "Requested" if approval.expires_at else "Started": moment(approval.requested_at),
        "Expires": moment(approval.expires_at) if is_pending else None,
        "Ended": moment(approval.finished_at)
        if approval.finished_at and not approval.settled_by
        else None,
        "Needs the role": approval.role,
        "Request": el("code", approval.id),
    }
    return el(
        "div.stack.request",
        el("div.row", el("h2", el("code.tool", clip(approval.tool, 200))), state(approval)),
        _warnings(approval, step) if is_pending else _unknown(approval, error),
        fields(facts, "facts"),
        el(
            "div.exact",
            el("h3", "Exact arguments, with secrets masked"),
            data_fields(approval.arguments),
        ),
        [record(each) for each in answers(approval)],
        data_subject=subject,
        data_keep=f"request {approval.id}",
    )


def _warnings(approval: Approval, step: Row | None) -> Content:
    """The ledger keeps no threshold, so the default one stands in until the spans arrive."""
    threshold = step["confidence_threshold"] if step else LOW_CONFIDENCE_THRESHOLD
    sure, flagged = approval.confidence, len(approval.earlier_flags)
    is_low = sure is not None and threshold is not None and sure < threshold
    return [
        is_low
        and notice(
            "warn",
            el("b", "Low confidence. "),
            f"The agent's confidence in this call is {sure:.2f}, below {threshold:.2f}. ",
            approval.state == "pending" and approval.note and f"{approval.note} ",
            "Check the arguments against what was asked.",
        ),
        bool(flagged)
        and el("p.small", el("span.warn", f"{counted(flagged, 'earlier step')} flagged")),
    ]


def _unknown(approval: Approval, error: str | None) -> Content:
    if approval.state != "unknown":
        return error and el("p.said.muted", "First error: ", error)
    cause = "No error was recorded: its process stopped, or its spans have not arrived."
    return notice(
        "warn",
        el("b", "This call started, and nobody knows whether it had its effect."),
        el("p.said", error or cause),
        el("p", "Look in the system that it acts on, then say what you found."),
    )


def _form(user: User, approval: Approval, subject: str) -> Html:
    refusal = _refusal(user, approval)
    if approval.state == "pending":
        content = [
            forms.field("reason", "Reason (the agent is told why it was rejected)"),
            forms.button("Approve", "approved", "primary", refusal=refusal),
            forms.button("Reject", "rejected"),
        ]
    else:
        content = [
            forms.field("reason", "How you know"),
            forms.field("result", "Its result, if it happened: text or JSON", is_note=False),
            forms.button("It happened", "happened", refusal=refusal),
            forms.button("It did not happen", "did not happen", refusal=refusal),
        ]
    why = refusal and el("p.small.muted.refusal", refusal)
    return forms.form(subject, {"type": "request", "id": approval.id}, content, why)


def _refusal(user: User, approval: Approval) -> str | None:
    """Why the ledger would refuse this user's approval or settlement."""
    verb = "approve" if approval.state == "pending" else "settle"
    if approval.role and not user.is_owner and approval.role not in user.roles:
        return f"Only someone with the role {approval.role!r} can {verb} this call."
    if verb == "approve" and approval.principal and same_name(user.name, approval.principal.id):
        return "This call was made for you, so someone else must approve it."
    return None


def _ending(approval: Approval, next_link: str | None) -> Html:
    if approval.state == "approved":
        said = "It runs when the application resumes it."
    elif approval.settled_by or approval.state == "rejected":
        said = None
    else:
        said = f"This request is {approval.state}. {approval.note or ''}"
    return el("div.row", next_link and anchor("Next request →", next_link), el("p.muted", said))


def _flags_alone(approval: Approval) -> Html:
    """The ledger can be ahead of the spans, or they may go elsewhere."""
    flagged = (
        el("li", f"Step {each['step']}, {each['tool']}: {', '.join(each['flags'])}")
        for each in approval.earlier_flags
    )
    return el("div", el("p.muted", "The run's spans have not arrived."), el("ul", flagged))


def _lead_up(context: PageContext, run_id: str, steps: list[Row], number: int) -> Html:
    [run] = context.rows(History.run, run_id)
    steps = [row for row in steps if row["step"] < number]
    link = partial(url.link, "run", run=run_id)
    return el(
        "div.stack.lead-up",
        el(
            "div.row",
            el("h2", "How it got here"),
            el("span.muted", "The run is"),
            pill(run["outcome"]),
            el("span.grow"),
            run["conversation"]
            and anchor(
                "Read the conversation →", url.conversation_link(run["conversation"], run_id)
            ),
            anchor("Open the run →", link(step=number)),
        ),
        run["input"] and el("div", el("h3", "Asked"), el("p.said", run["input"])),
        table(
            steps[-_MOST_STEPS:],
            Column("Step", lambda row: row["step"], "tight"),
            Column(
                "Call and result",
                lambda row: [
                    anchor(step_call(row), link(step=row["step"]), "line"),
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
