"""The list of runs, those to review first."""

from collections.abc import Sequence
from functools import partial

import streamlit as st

from lusser_collector import Filter, History
from lusser_collector.analysis.conditions import OUTCOME_GROUPS
from lusser_collector.analysis.hints import first_flagged_steps, steps_in_question, why_empty
from lusser_collector.analysis.score_conditions import ScoreCondition
from lusser_collector.analysis.words import counted, dollars, duration
from lusser_collector.common.rendering import to_csv
from lusser_dashboard import url
from lusser_dashboard.context import PageContext, Row
from lusser_dashboard.controls import bound, choice, known, page_links, title_bar
from lusser_dashboard.markup import Content, Html, draw, el
from lusser_dashboard.parts import (
    Column,
    anchor,
    clip,
    count,
    meter,
    moment,
    notice,
    pill,
    sentence,
    spaced,
    table,
    task_name,
)
from lusser_dashboard.views.reasons import reason

PAGE = 50
_LIKELY = 0.5
MOST_DOWNLOADED = 100_000
_FAILURE_GROUPS = {"any": "a step failed", "none": "no step failed"}


def show(context: PageContext) -> None:
    title_bar(context, "Runs", _order())
    selected = url.listing()
    _filters(context, selected)
    total = context.ask(History.count, selected)
    if not total:
        clear = anchor("Clear the filters", "/runs")
        draw(notice("warn", el("p", context.ask(why_empty, selected)), clear))
        return
    page, last = url.page(total, PAGE)
    rows = context.rows(History.runs, selected, limit=PAGE, offset=(page - 1) * PAGE)
    with st.container(key="card-runs"):
        with st.container(horizontal=True, vertical_alignment="center"):
            draw(_pager(page, last, total))
            st.download_button(
                "Download CSV"
                if total <= MOST_DOWNLOADED
                else f"Download the first {MOST_DOWNLOADED:,}",
                partial(as_csv, context.history, selected),
                "runs.csv",
                "text/csv",
                on_click="ignore",
                icon=":material/download:",
                type="tertiary",
            )
        draw(
            _table(
                rows, _first_flagged(context, rows), _asked_about(context, selected, rows), page
            ),
            last > 1 and _pager(page, last, total),
        )


def _order() -> str:
    if url.get("audit"):
        return "The random audit. Judge these runs in this order, and skip none."
    if url.get("risky"):
        return "The runs without a verdict, those that most likely failed first."
    return "Flagged runs that no person has judged come first, then the newest."


def short_list(context: PageContext, rows: Sequence[Row]) -> Html:
    firsts = _first_flagged(context, rows)
    lines = (
        el(
            "a",
            el(
                "div.grow",
                el("span.line", _in_words(firsts.get(row["run_id"])) or sentence(row["why"] or "")),
                el("span.line.muted", _about(row)),
            ),
            pill(row["outcome"]),
            href=url.run_link(row["run_id"], flagged=True),
            title=row["why"],
        )
        for row in rows
    )
    return el("div.short-list", lines)


def _first_flagged(context: PageContext, rows: Sequence[Row]) -> dict[str, Row]:
    """For each flagged run, the step at which it first went wrong."""
    ids = [row["run_id"] for row in rows if row["flagged"]]
    return {step["run_id"]: step for step in context.rows(first_flagged_steps, ids)} if ids else {}


def _asked_about(context: PageContext, selected: Filter, rows: Sequence[Row]) -> dict[str, Row]:
    """For each run, the step for which the filter selects it."""
    steps = context.rows(steps_in_question, selected, [row["run_id"] for row in rows])
    return {step["run_id"]: step for step in steps}


def _in_words(step: Row | None) -> Content:
    if not step:
        return None
    what = step["error"] or spaced(step["failure"] or ", ".join(step["flags"]))
    sure = step["flags"] == ["low_confidence"] and f" ({step['confidence']:.2f})"
    return [
        f"Step {step['step']}, ",
        el("code", clip(step["tool"], 60)),
        what and f": {what}",
        sure,
    ]


def outcome(row: Row) -> Content:
    backing = {"person": "reviewed", "program": "verified"}.get(row["verdict_source"], "unverified")
    return [pill(row["outcome"]), el("span.muted.small", backing)]


def _filters(context: PageContext, selected: Filter) -> None:
    with st.container(horizontal=True, vertical_alignment="center", key="filters"):
        st.text_input(
            "Search",
            placeholder="Search ids and text",
            icon=":material/search:",
            label_visibility="collapsed",
            **bound("search", url.get("search") or ""),
        )
        choice("flag", "Any flag", known(context, "flag"), wording=spaced, width=150)
        choice("outcome", "Any outcome", [*known(context, "outcome"), *OUTCOME_GROUPS], width=140)
        choice("tool", "Any tool", known(context, "tool"), width=170)
        failures = [*_FAILURE_GROUPS, *known(context, "failure")]
        choice("failure", "Any failure", failures, wording=_failure_name)
        if (scores := known(context, "score")) or selected.score:
            names = (str(ScoreCondition(name)) for name in scores)
            choice("score", "Any score", names, typed=str.strip, width=170)
        for name, example in (("user", "User or e-mail"), ("conversation", "Conversation id")):
            st.text_input(
                name.title(),
                placeholder=example,
                label_visibility="collapsed",
                width=140,
                **bound(name, url.get(name) or "", str.strip),
            )
        st.toggle("Flagged", **bound("flagged", selected.flagged))
        st.toggle("Unreviewed", **bound("unreviewed", selected.unreviewed))
        st.toggle("Riskiest first", **bound("risky", selected.risky))


def _failure_name(failure: str) -> str:
    return _FAILURE_GROUPS.get(failure) or spaced(failure)


def _table(rows: Sequence[Row], firsts: dict[str, Row], asked: dict[str, Row], page: int) -> Html:
    def what(row: Row) -> Html:
        step = asked.get(row["run_id"])
        reasons = row["risk_reasons"] if (row["risk"] or 0) >= _LIKELY else None
        risky = reason(reasons[0]) if reasons else None
        flagged = _in_words(firsts.get(row["run_id"]))
        under = _in_words(step) or (risky or flagged if url.get("risky") else flagged or risky)
        return el(
            "a.cover",
            el(
                "span.line" if row["why"] else "span.line.muted",
                sentence(row["why"] or "Nothing flagged"),
                title=row["why"],
            ),
            el("span.line.muted.small", under),
            href=url.run_link(
                row["run_id"], page=page if page > 1 else None, step=step and step["step"]
            ),
        )

    def pair(first: Content, second: Content) -> Content:
        return [el("span.line", first), el("span.line.muted.small", second)]

    def steps(row: Row) -> Content:
        flagged = bool(row["flagged_steps"]) and el(
            "span.warn", f"{row['flagged_steps']:,} flagged"
        )
        return pair(count(row["total_steps"]), flagged)

    listed = table(
        rows,
        Column("Outcome", lambda row: el("div.stack.close", outcome(row)), "tight"),
        Column("What happened", what, "fill"),
        Column("Risk", _risk, "tight", "risk"),
        Column(
            "Task",
            lambda row: pair(task_name(row["task"]) or el("code", row["run_id"]), row["input"]),
            "bounded.task",
        ),
        Column("Agent", lambda row: pair(row["agent"], row["version"]), "bounded", "agent"),
        Column("Steps", steps, "number"),
        Column("Took", lambda row: duration(row["duration_ms"]), "number", "duration_ms"),
        Column("Cost", lambda row: dollars(row["cost_usd"]), "number", "cost_usd"),
        Column(
            "Started",
            lambda row: el("span.muted", moment(row["started_at"], seconds=False)),
            "number",
            "started_at",
        ),
    )
    return el("div.runs", listed)


def _risk(row: Row) -> Content:
    if row["risk"] is None:
        return el("span.muted", "-")
    bar = meter(row["risk"], "bad" if row["risk"] >= _LIKELY else "plain")
    return el("span.share", bar, f"{min(0.99, max(0.01, row['risk'])):.0%}")


def _about(row: Row) -> str:
    parts = (
        task_name(row["task"]) or row["run_id"],
        row["version"],
        row["started_at"] and moment(row["started_at"], seconds=False),
        row["input"],
    )
    return " · ".join(clip(part, 80) for part in parts if part)


def _pager(page: int, last: int, total: int) -> Html:
    links = last > 1 and page_links(page, last, "runs", *url.LISTING)
    thread = url.get("conversation")
    transcript = thread and anchor("Read as one transcript →", url.conversation_link(thread))
    return el("div.row.pager", el("b", counted(total, "run")), transcript, links)


def as_csv(history: History, selected: Filter) -> str:
    runs = history.runs(selected, limit=MOST_DOWNLOADED)
    return to_csv(runs.column_names, runs.to_pylist())
