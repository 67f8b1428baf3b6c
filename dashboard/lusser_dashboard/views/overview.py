"""How often the task gets done, and where to look first."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta

import streamlit as st

from lusser import compound_success_rate
from lusser_collector import Filter, History
from lusser_collector.analysis.words import counted, dollars, interval, percent
from lusser_dashboard import charts, url
from lusser_dashboard.context import PageContext, Row
from lusser_dashboard.controls import known, scope_or_notice, title_bar
from lusser_dashboard.markup import Content, Html, draw, el
from lusser_dashboard.parts import (
    Column,
    anchor,
    blank,
    card,
    clip,
    count,
    examples,
    figure,
    heading,
    meter,
    moment,
    rate_notes,
    share,
    spaced,
    table,
    task_name,
)
from lusser_dashboard.views.changes import changes_table
from lusser_dashboard.views.runs import short_list

_SHOWN = 6
_CAUSES = 8
_CURVE_POINTS = 60


def show(context: PageContext) -> None:
    title_bar(
        context, "Overview", "How often the task really gets done, and which runs not to trust."
    )
    if not (scope := scope_or_notice(context)):
        return
    # The search for a drop is the slowest query, so the rest of the page is drawn meanwhile.
    with ThreadPoolExecutor(1) as pool:
        drops = pool.submit(context.rows, History.drop, scope)
        [total] = context.rows(History.completion, scope)
        to_review = replace(scope, flagged=True, unreviewed=True)
        draw(_figures(total, context.ask(History.count, to_review)))
        buckets = context.rows(History.completion, scope, by=("time", "version"))
        buckets = [row for row in buckets if row["time"] and row["finished"]]
        has_trend = len({row["time"] for row in buckets}) > 1
        first, flagged = st.columns([3, 2])
        alarm = st.container()
        second, causes = st.columns([3, 2])
        with second if has_trend else first:
            _lengths(context, scope)
        with flagged:
            _flagged(context, to_review)
        with causes, card("Why runs fail", "Failed runs, by the first step that failed."):
            draw(_causes(context.rows(History.first_failures, scope, limit=_CAUSES)))
        _trials(context, scope)
        drop = next(iter(drops.result()), None)
    if has_trend:
        with first:
            _trend(buckets, drop)
    else:
        why = "These runs are too close in time" if buckets else "No finished run has a time"
        with second, card("Completion by version", f"{why}, so there is no trend."):
            draw(_versions(context.rows(History.completion, scope, by=("agent", "version"))))
    if drop:
        with alarm:
            draw(_drop(drop))


def _flagged(context: PageContext, to_review: Filter) -> None:
    more = anchor("All flagged runs →", url.link("runs", flagged=True))
    with card("Flagged runs to review", "The newest that no person has judged.", more):
        flagged = context.rows(History.runs, to_review, limit=_SHOWN)
        draw(short_list(context, flagged) if flagged else blank("Nothing waits for review."))


def _trials(context: PageContext, scope: Filter) -> None:
    trials = context.rows(History.consistency, scope)
    if len(trials) > 1:
        left, right = st.columns([3, 2])
        with left:
            _consistency(
                trials, pooled=not scope.version and len(known(context, "version", scope)) > 1
            )
        with right, card("Hardest tasks", "On verified runs."):
            draw(_hardest(context.rows(History.tasks, scope, limit=_SHOWN)))


def _figures(total: Row, to_review: int) -> Html:
    ended = f"{count(total['completed'])} of {counted(total['finished'], 'finished run')} completed"
    priced = total["cost_usd"] is not None
    return el(
        "div.figures",
        figure(
            "Completion rate",
            percent(total["completion_rate"]),
            *rate_notes(total),
            href=url.link("runs", outcome="completed"),
        ),
        figure(
            "Runs",
            count(total["runs"]),
            ended,
            counted(total["tasks"] or 0, "task") if total["tasks"] else None,
            href=url.link("runs"),
        ),
        figure(
            "Flagged runs",
            count(total["flagged"]),
            f"{percent(total['flagged_share'])} of all runs",
            f"{count(to_review)} not yet reviewed",
            href=url.link("runs", flagged=True),
        ),
        figure(
            "False successes",
            count(total["false_successes"] if total["verified"] else None),
            "Looked fine, were judged failed",
            total["false_success_rate"] is not None
            and f"{percent(total['false_success_rate'])} of those checked",
            href=url.link("runs", false_success=True),
        ),
        figure(
            "Cost per completed task",
            dollars(total["cost_per_completed_usd"]),
            f"{dollars(total['cost_usd'])} in all, failures included"
            if priced
            else "No run has a known price",
            0 < total["priced_completed"] < total["completed"]
            and f"Known for {total['priced_completed']:,} of {total['completed']:,} completed runs",
            href=url.link("runs"),
        ),
    )


def _trend(buckets: list[Row], drop: Row | None) -> None:
    with card("Completion by version", "With its 95% interval. Click a point for its runs."):
        event = charts.plot(
            charts.trend(buckets, drop), "Completion rate over time", 330, on_select="rerun"
        )
    for picked in event["selection"].get("picked") or ():
        row = buckets[picked["bucket"]]
        until = row["time"] + timedelta(seconds=row["bucket_seconds"])
        params = url.params(version=row["version"], since=row["time"], until=until)
        st.switch_page(st.session_state["pages"]["runs"], query_params=params)


def _versions(groups: list[Row]) -> Html:
    def name(row: Row) -> Html:
        label = " · ".join(filter(None, (row["agent"], row["version"]))) or "No name"
        return anchor(
            clip(label, 100), url.link("runs", agent=row["agent"], version=row["version"])
        )

    return table(
        sorted(groups, key=lambda row: -row["runs"])[:20],
        Column("Agent and version", name, "wide"),
        Column("Runs", lambda row: count(row["runs"]), "number"),
        Column("Completed", lambda row: share(row["completion_rate"])),
        Column("95% interval", lambda row: interval(row["low"], row["high"]), "number"),
        Column("Verified", lambda row: percent(row["verified_share"]), "number"),
    )


def _drop(drop: Row) -> Html:
    of = f" of {clip(drop['version'], 60)}" if drop["version"] else ""
    stretch = {
        "version": drop["version"],
        "since": drop["since"],
        "until": drop["until"] or url.get("until"),
    }
    began = moment(drop["since"], seconds=False)
    when = (
        f"From {began} to {moment(drop['until'], seconds=False)}"
        if drop["until"]
        else f"Since {began}"
    )
    rates = f"from {percent(drop['rate_before'])} to {percent(drop['rate_during'])}"
    runs = f"{counted(drop['runs_during'], 'run')}, against {count(drop['runs_before'])} before"
    changes = [row for row in drop["changes"] if row["beyond_chance"]][:_SHOWN]
    return el(
        "section.card.alarm",
        heading(
            f"Completion{of} fell {rates}",
            f"{when}: {runs}. These shares of runs changed with it.",
            anchor("Runs in the drop →", url.link("runs", **stretch)),
        ),
        changes_table(changes, "Before", "During", **stretch),
    )


def _causes(causes: list[Row]) -> Html:
    def cause(row: Row) -> Content:
        if row["tool"] is None and row["failure"] is None:
            return anchor("No step failed", url.link("runs", outcome="failed"))
        label = [
            el("code", clip(row["tool"], 80)),
            " ",
            el("span.muted", spaced(row["failure"] or "")),
        ]
        return anchor(label, url.link("runs", tool=row["tool"], failure=row["failure"]))

    return table(
        causes,
        Column("First failure", cause, "wide"),
        Column("Runs", lambda row: count(row["runs"]), "number"),
        Column("Share", lambda row: share(row["share"], "bad")),
        Column("Examples", lambda row: examples(row["example_runs"][:2]), "tight"),
        empty="No run has failed.",
    )


def _consistency(trials: list[Row], *, pooled: bool) -> None:
    def chance(row: Row) -> Html:
        return el("span.share.long", meter(row["pass_hat_k"]), percent(row["pass_hat_k"]))

    repeated = trials[1]
    kinds = (
        f"Of {counted(repeated['tasks'], 'task')} with repeated trials, {repeated['always']:,} "
        f"always succeed, {repeated['sometimes']:,} sometimes and {repeated['never']:,} never."
    )
    with card("Consistency", [kinds, pooled and " Versions are pooled."]):
        draw(
            table(
                trials[:_SHOWN],
                Column("Trials of a task", lambda row: row["k"]),
                Column("Chance that all succeed (pass^k)", chance),
                Column("Tasks", lambda row: count(row["tasks"]), "number"),
            )
        )


def _hardest(tasks: list[Row]) -> Html:
    def task(row: Row) -> Html:
        return anchor(clip(task_name(row["task"]), 80), url.link("runs", task=row["task"]))

    return table(
        [row for row in tasks if row["succeeds"] != "always"],
        Column("Task", task, "wide"),
        Column("Succeeded", lambda row: f"{row['successes']:,} of {row['trials']:,}", "number"),
        empty="Every task always succeeds.",
    )


def _lengths(context: PageContext, scope: Filter) -> None:
    lengths = context.rows(History.lengths, scope)
    [law] = context.rows(History.compounding, scope)
    with card(
        "Completion by run length", "Lusser's law: each step's chance of success multiplies."
    ):
        if lengths and law["step_success"] is not None:
            _what_if(lengths, law)
        else:
            draw(blank("No finished run has a step yet."))


@st.fragment
def _what_if(lengths: list[Row], law: Row) -> None:
    chart = st.container()
    left, right = st.columns([2, 3], vertical_alignment="center", gap="medium")
    better = 99.0 if law["step_success"] < 0.98 else 99.9
    label = "What if each step succeeded"
    wish = left.slider(label, 50.0, 100.0, better, 0.1, format="%.1f%%", key="what-if") / 100
    longest, typical = max(row["steps"] for row in lengths), max(1, round(law["mean_steps"]))
    steps = sorted({round(longest * at / _CURVE_POINTS) for at in range(_CURVE_POINTS + 1)})
    rates = {
        f"The law at {percent(law['step_success'])} a step, as measured": law["step_success"],
        f"What if {percent(wish)}": wish,
    }
    curves = {
        name: [(n, compound_success_rate(rate, n)) for n in steps] for name, rate in rates.items()
    }
    with chart:
        charts.plot(charts.lengths(lengths, curves), "Completion rate by number of steps", 280)
    with right:
        draw(
            el(
                "p",
                f"Then a typical run of {counted(typical, 'step')} would have no failed step ",
                el("b", percent(compound_success_rate(wish, typical))),
                " of the time, against ",
                percent(compound_success_rate(law["step_success"], typical)),
                " at the measured rate.",
            )
        )
