"""The review queue: the riskiest runs, with the random audit mixed in."""

from dataclasses import replace
from itertools import cycle, islice

from lusser_collector import History
from lusser_collector.analysis.words import counted
from lusser_dashboard import url
from lusser_dashboard.context import PageContext, Row
from lusser_dashboard.controls import scope_or_notice, title_bar
from lusser_dashboard.markup import Html, draw, el
from lusser_dashboard.parts import Column, anchor, blank, pill, share, table, task_name
from lusser_dashboard.views.reasons import reason

_MOST_LISTED = 50


def queue(context: PageContext, limit: int) -> list[Row]:
    """The riskiest run, then the audit's next, and so on, each with `is_audit`.

    Risky runs find failures, and only the audit makes the estimate fair, so they take turns.
    """
    risky, audit = (
        iter(context.rows(History.runs, selected, limit=limit))
        for selected in (replace(url.scope(), risky=True), replace(url.scope(), audit=True))
    )
    found: dict[str, Row] = {}
    for rows in islice(cycle((risky, audit)), limit):
        if row := next((row for row in rows if row["run_id"] not in found), None):
            found[row["run_id"]] = row | {"is_audit": rows is audit}
    return list(found.values())


def show(context: PageContext) -> None:
    title_bar(context, "Review", "The riskiest runs take turns with runs drawn at random.")
    if (scope := scope_or_notice(context)) is None:
        return
    if not (rows := queue(context, _MOST_LISTED)):
        draw(el("section.card", blank("Every run that ended normally has a verdict.")))
        return
    total = context.ask(History.count, replace(scope, audit=True))
    head = el(
        "div.row",
        el(
            "div.grow",
            el("b", f"{counted(total, 'run')} ended normally, with no verdict yet."),
            el(
                "p.muted",
                "Risky runs show where the agent fails. The audit's runs make the estimated "
                "completion rate fair, so do not skip them.",
            ),
        ),
        anchor("Start reviewing →", _link(rows[0]), "button.start"),
    )
    more = total > len(rows) and el("p.muted", f"The queue goes on after these {len(rows)}.")
    draw(el("section.card.runs", head, _table(rows), more))


def _link(row: Row) -> str:
    return url.link("run", run=row["run_id"], queue=True)


def _table(rows: list[Row]) -> Html:
    def why(row: Row) -> Html:
        first, *others = row["risk_reasons"] or ["Nothing stands out."]
        return el(
            "a.cover",
            el("span.line", reason(first)),
            el("span.line.muted.small", ([reason(it), " "] for it in others)),
            href=_link(row),
        )

    def pair(first: str | None, second: str | None) -> list[Html]:
        return [el("span.line", first), el("span.line.muted.small", second)]

    return table(
        rows,
        Column(
            "Chosen by",
            lambda row: pill("audit", "info") if row["is_audit"] else pill("risk", "warn"),
            "tight",
        ),
        Column("Risk", lambda row: share(row["risk"], "warn"), "tight"),
        Column("Reasons", why, "fill"),
        Column(
            "Task",
            lambda row: pair(task_name(row["task"]) or row["run_id"], row["input"]),
            "bounded.task",
        ),
        Column("Agent", lambda row: pair(row["agent"], row["version"]), "bounded", "agent"),
    )
