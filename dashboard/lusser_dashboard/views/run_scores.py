"""A run's scores, and the form with which a reviewer gives one."""

from lusser_collector import History
from lusser_collector.analysis import scores
from lusser_collector.analysis.hints import Selector
from lusser_collector.analysis.words import score_value
from lusser_dashboard import forms
from lusser_dashboard.context import PageContext, Row
from lusser_dashboard.markup import Content, Html, draw, el
from lusser_dashboard.parts import clip, moment

_MOST_SHOWN = 50


def show(context: PageContext, run: Row, subject: str) -> None:
    run_id, may_review = run["run_id"], context.user.may_review
    given = [row for row in context.rows(History.scores, run_id) if row["latest"]]
    errors = context.ask(_score_errors, run_id)
    if not (given or errors or may_review):
        return
    me = ("person", context.reviewer.name) if may_review else None
    lines = [
        _score(row, subject, is_own=(row["source"], row["scored_by"]) == me)
        for row in given[:_MOST_SHOWN]
    ]
    more = len(given) - _MOST_SHOWN
    draw(
        el(
            "section.card.review.scores",
            lines,
            more > 0 and el("p.small.muted", f"{more:,} more are in the table scores."),
            map(_error, errors[:_MOST_SHOWN]),
            may_review and _form(run, subject),
        )
    )


def _score_errors(history: Selector, run_id: str) -> list[Row]:
    with history._select() as everything:
        return scores.errors_of_run(everything, run_id)


def _score(row: Row, subject: str, *, is_own: bool) -> Html:
    by = clip(row["scored_by"], 60) or f"a {row['source']}"
    if row["source"] == "user" or row["scored_by"] == row["name"]:
        by = "the user" if row["source"] == "user" else "its evaluator"
    line = el(
        "p.small.said",
        el(
            "span.chip",
            el("span.muted", clip(row["name"], 60)),
            el("b", clip(score_value(row), 80)),
        ),
        row["step"] and f" on step {row['step']},",
        f" says {by}",
        row["comment"] and f": {clip(row['comment'], 2000)}",
        el("span.muted", f" · {moment(row['scored_at'])}"),
    )
    if not is_own:
        return line
    sent = {
        "type": "score removal",
        "id": row["run_id"],
        "score": row["name"],
        "step": str(row["step"] or ""),
    }
    return forms.form(subject, sent, line, forms.button("Remove", "remove", "small"))


def _error(row: Row) -> Html:
    name, error = el("b", clip(row["name"], 60)), clip(row["error"], 500)
    return el("p.small.said.muted", name, f" gave no score, because its evaluator failed: {error}")


def _form(run: Row, subject: str) -> Html:
    def field(name: str, hint: str) -> Content:
        return forms.field(name, hint, is_note=False)

    form = forms.form(
        subject,
        {"type": "score", "id": run["run_id"]},
        field("score", "Name, such as tone"),
        field("value", "Number, true, false or label"),
        bool(run["total_steps"]) and field("step", "Step (optional)"),
        field("comment", "Comment (optional)"),
        forms.button("Save score", "score"),
    )
    return el(
        "details", el("summary.small", "Add a score"), form, data_keep=f"score {run['run_id']}"
    )
