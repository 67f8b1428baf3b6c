"""Who approved, rejected or settled a call, when and why."""

from contextlib import suppress

from lusser.errors import LusserError
from lusser_collector.analysis.decisions import decisions, in_words
from lusser_dashboard.context import PageContext, Row
from lusser_dashboard.markup import Content, Html, el
from lusser_dashboard.parts import anchor, clip, moment, notice
from lusser_dashboard.views.neighbours import run_link

TONES = {"approved": "good", "happened": "good", "rejected": "bad", "did not happen": "warn"}
_MOST_LISTED = 20


def of_run(context: PageContext, run_id: str) -> list[Row]:
    """Empty for a reader, who has no right to the ledger, and while the ledger is out of reach."""
    if context.user.may_review:
        with suppress(LusserError):
            return decisions(context.history, context.approvals, run_id)
    return []


def listed(answers: list[Row], run_id: str) -> Content:
    lines = (
        el(
            "p.line",
            anchor(f"Step {each['step']}", run_link(run_id, step=each["step"])),
            " ",
            el("code.tool", clip(each["tool"], 100)),
            el(f"b.{TONES[each['answer']]}", clip(in_words(each), 200)),
            el("span.muted", f" · {moment(each['at'])}"),
            each["reason"] and f" · {clip(each['reason'], 200)}",
        )
        for each in answers[:_MOST_LISTED]
    )
    more = len(answers) - _MOST_LISTED
    return bool(answers) and el(
        "div.part.decisions",
        el("h3", "Decisions"),
        lines,
        more > 0 and el("p.muted", f"And {more:,} more, each on its step."),
    )


def record(answer: Row, *more: Content) -> Html:
    return notice(
        TONES[answer["answer"]],
        el("b", clip(in_words(answer), 200)),
        f", {moment(answer['at'])}",
        answer["reason"] and el("p.said", answer["reason"]),
        answer.get("first_error") and el("p.said.muted", "First error: ", answer["first_error"]),
        more,
    )
