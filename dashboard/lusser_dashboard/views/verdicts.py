"""A run's verdicts, and the form that gives one.

A verdict leaves its run on screen, with the cursor in the note. So a second click, a held key or
typing cannot reach a run that nobody has read.
"""

from lusser_collector import History
from lusser_collector.analysis.verdicts import own_verdict
from lusser_dashboard import forms
from lusser_dashboard.context import PageContext, Row
from lusser_dashboard.markup import Content, Html, draw, el
from lusser_dashboard.parts import clip, moment

_MOST_SHOWN = 3


def show(context: PageContext, run_id: str, subject: str, next_link: str | None) -> None:
    verdicts = context.rows(History.verdicts, run_id)
    standing: Content = [_verdict(each) for each in verdicts[:_MOST_SHOWN]] or el(
        "p.muted", "No verdict yet. Did the task get done?"
    )
    if not context.user.may_review:
        draw(el("section.card", standing, el("p.muted.small", "Only a reviewer can judge a run.")))
        return
    own = context.ask(own_verdict, run_id, context.reviewer.name)
    sent = {"type": "run", "id": run_id, "judged_at": own.judged_at.isoformat() if own else ""}
    judged = "You have judged this run. Undo that to judge it again." if own else None
    undo = bool(own) and el(
        "p.small.muted",
        forms.button("Undo", "undo", "small"),
        " Add a note if you like. ",
        "Enter saves it and opens the next run." if next_link else "No run is left to review here.",
    )
    form = forms.form(
        subject,
        sent,
        el("div.stack.close.standing", standing, undo),
        forms.field("note", "Note (optional)", own.note if own else None),
        forms.button("Success", "success", "good", key="S", refusal=judged),
        forms.button("Failure", "failure", "bad", key="F", refusal=judged),
        forms.button(
            "Save and next" if next_link else "Save note",
            "next",
            "primary.next",
            refusal=None if own else "Give a verdict first.",
        ),
        next_link and el("a", href=next_link, hidden="", data_next=""),
    )
    draw(el("section.card.review", form))


def _verdict(verdict: Row) -> Html:
    return el(
        "p.small.said",
        el(
            "b.good" if verdict["success"] else "b.bad",
            "Success" if verdict["success"] else "Failure",
        ),
        f", says {clip(verdict['judged_by'], 100) or 'a ' + verdict['source']}",
        verdict["note"] and f": {clip(verdict['note'], 10_000)}",
        verdict["source"] == "person" and el("span.muted", f" · {moment(verdict['judged_at'])}"),
    )
