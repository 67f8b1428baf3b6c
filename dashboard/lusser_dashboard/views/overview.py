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
from lusser_dashboard.controls import has_several_agents, known, scope_or_notice, title_bar
from lusser_dashboard.figures import count_link, figure, rate_notes, runs_link
from lusser_dashboard.markup import Content, Html, draw, el
from lusser_dashboard.parts import (
    Column,
    anchor,
    blank,
    card,
    clip,
    count,
    heading,
    meter,
    moment,
    panel,
    share,
    table,
    task_name,
)
from lusser_dashboard.views.causes import first_failures_table, patterns_panel
from lusser_dashboard.views.changes import Side, changes_table
from lusser_dashboard.views.runs import short_list
from lusser_dashboard.views.unread import unread_notice

_SHOWN = 6
_CAUSES = 8
_GROUP = ("agent", "version")
_GROUPS = 20
_CURVE_POINTS = 60


def show(context: PageContext) -> None:
    title_bar(
        context, "Overview", "How often the task really gets done, and which runs not to trust."
    )
    if not (scope := scope_or_notice(context)):
        return
    is_pooled = has_several_agents(context, scope)
    # The search for a drop is the slowest query, so the rest of the page is drawn meanwhile.
    with ThreadPoolExecutor(1) as pool:
        drops = pool.submit(context.rows, History.drop, scope)
        [total] = context.rows(History.completion, scope)
        to_review = replace(scope, flagged=True, unreviewed=True)
        figures = _figures(total, context.ask(History.count, to_review))
        draw(el("div.stack", _estimate(context, scope, total), figures, unread_notice(context)))
        by = ("time", "agent", "version") if is_pooled else ("time", "version")
        buckets = context.rows(History.completion, scope, by=by)
        buckets = [row for row in buckets if row["time"] and row["finished"]]
        has_trend = len({row["time"] for row in buckets}) > 1
        first, flagged = st.columns([3, 2])
        alarm, agents, patterns = st.container(), st.container(), st.container()
        lengths, causes = st.columns([3, 2])
        with flagged:
            _flagged(context, to_review, total["flagged"])
        with lengths:
            _lengths(context, scope)
        with causes, card("First failed step", "Of the runs that are known to have failed."):
            draw(first_failures_table(context.rows(History.first_failures, scope, limit=_CAUSES)))
        if not is_pooled:
            _trials(context, scope)
        drop = next(iter(drops.result()), None)
    with first:
        if has_trend:
            _trend(buckets, drop)
        else:
            why = "These runs are too close in time" if buckets else "No finished run has a time"
            with card("Completion by version", f"{why}, so there is no trend."):
                draw(_versions(context, scope))
    if drop:
        with alarm:
            draw(_drop(drop, is_pooled))
    if is_pooled and has_trend:
        with agents:
            note = "The figures above pool these agents. Choose one to see its consistency too."
            draw(panel("Each agent", note, _versions(context, scope)))
    with patterns:  # last, because it may have to wait for the risk of new runs
        by_version = not is_pooled and len({row["version"] for row in buckets}) > 1
        found = context.rows(History.patterns, scope, limit=_SHOWN)
        draw(patterns_panel(found, by_version=by_version))


def _estimate(context: PageContext, scope: Filter, total: Row) -> Content:
    """It leads the page unless every run has a verdict that can be believed."""
    if total["verified"] == total["finished"] and not total["false_successes"]:
        return None
    [row] = context.rows(History.estimate, scope)
    if not row["unjudged"]:
        return None
    proven = (
        "No verdict has checked ",
        count_link(row["unjudged"], audit=True),
        f", so verdicts alone prove only {interval(row['at_least'], row['at_most'])}. ",
    )
    return el(
        "section.card.verdict.info.estimate",
        el("div", el("h2", row["reading"]), el("p", proven, row["advice"])),
        anchor("Judge the audit →", url.link("runs", audit=True), "button"),
    )


def _flagged(context: PageContext, to_review: Filter, flagged: int) -> None:
    more = bool(flagged) and runs_link(flagged, f"All {flagged:,} flagged →", flagged=True)
    with card("Flagged runs to review", "The newest that no person has judged.", more):
        newest = context.rows(History.runs, to_review, limit=_SHOWN)
        draw(short_list(context, newest) if newest else blank("Nothing waits for review."))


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
    priced, completed = total["cost_usd"] is not None, total["completed"]
    finished = runs_link(total["finished"], outcome="finished")
    return el(
        "div.figures",
        figure(
            "Completion rate",
            runs_link(completed, percent(total["completion_rate"]), outcome="completed"),
            [f"{completed:,} of ", finished, " finished runs"],
            *rate_notes(total),
            total["verified"] < total["finished"] and "Trusts unjudged runs that ended normally",
        ),
        figure(
            "Runs",
            runs_link(total["runs"]),
            total["runs"] > total["finished"]
            and f"{total['runs'] - total['finished']:,} waiting, running or cancelled",
            counted(total["tasks"] or 0, "task") if total["tasks"] else None,
        ),
        figure(
            "Flagged runs",
            runs_link(total["flagged"], flagged=True),
            f"{percent(total['flagged_share'])} of all runs",
            [runs_link(to_review, flagged=True, unreviewed=True), " not yet reviewed"],
        ),
        figure(
            "False successes",
            runs_link(total["false_successes"] if total["verified"] else None, false_success=True),
            "Looked fine, were judged failed",
            total["false_success_rate"] is not None
            and f"{percent(total['false_success_rate'])} of those checked",
        ),
        figure(
            "Cost per completed task",
            dollars(total["cost_per_completed_usd"]),
            f"{dollars(total['cost_usd'])} in all, failures included"
            if priced
            else "No run has a known price",
            0 < total["priced_completed"] < completed
            and f"Known for {total['priced_completed']:,} of {completed:,} completed runs",
        ),
    )


def _labels(row: Row) -> Row:
    """The filter for a group's agent and version, either of which may be missing."""
    return {name: row[name] or "" for name in ("agent", "version") if name in row}


def _trend(buckets: list[Row], drop: Row | None) -> None:
    def link(row: Row) -> str:
        until = row["time"] + timedelta(seconds=row["bucket_seconds"])
        window = {"since": row["time"], "until": until}
        return url.narrowed("runs", outcome="finished", **window, **_labels(row))

    # More lines than colours could not be told apart, so the latest are drawn.
    latest = dict.fromkeys(
        map(charts.series_name, sorted(buckets, key=lambda row: row["time"])[::-1])
    )
    drawn = list(latest)[: len(charts.SERIES)]
    cut = (
        len(drawn) < len(latest) and f" Only the latest {len(drawn)} of {len(latest):,} are drawn."
    )
    with card("Completion by version", ["With its 95% interval. Click a point for its runs.", cut]):
        shown = [row for row in buckets if charts.series_name(row) in drawn]
        charts.plot(charts.trend(shown, drop, link), "Completion rate over time", 330)


def _versions(context: PageContext, scope: Filter) -> Html:
    def name(row: Row) -> Html:
        label = " · ".join(filter(None, (row["agent"], row["version"]))) or "No name"
        return anchor(clip(label, 100), url.narrowed("", **_labels(row)))

    def estimated(row: Row) -> Content:
        if (rate := row["estimate"]) is None:
            return "-"
        bounds = el("span.muted.small", f" ({interval(rate['low'], rate['high'])})")
        return [percent(rate["estimated_completion"]), bounds]

    groups = context.rows(History.completion, scope, by=_GROUP)
    is_checked = all(row["verified"] == row["finished"] for row in groups)
    estimates = {
        (row["agent"], row["version"]): row
        for row in (() if is_checked else context.rows(History.estimate, scope, by=_GROUP))
        if row["unjudged"] and row["estimated_completion"] is not None
    }
    groups = [row | {"estimate": estimates.get((row["agent"], row["version"]))} for row in groups]
    return table(
        sorted(groups, key=lambda row: -row["runs"])[:_GROUPS],
        Column("Agent and version", name, "wide"),
        Column("Runs", lambda row: runs_link(row["runs"], **_labels(row)), "number"),
        Column("Completed", lambda row: share(row["completion_rate"])),
        Column("95% interval", lambda row: interval(row["low"], row["high"]), "number"),
        Column("Verified", lambda row: percent(row["verified_share"]), "number"),
        Column("Estimated by the audit", estimated, "number", "estimate"),
    )


def _drop(drop: Row, is_pooled: bool) -> Html:
    of = f" of {clip(drop['version'], 60)}" if drop["version"] else ""
    version = {"version": drop["version"]}
    before = Side("Before", drop["runs_before"], version | {"until": drop["since"]})
    window = {"since": drop["since"], "until": drop["until"]}
    during = Side("During", drop["runs_during"], version | window)
    began = moment(drop["since"], seconds=False)
    when = (
        f"From {began} to {moment(drop['until'], seconds=False)}"
        if drop["until"]
        else f"Since {began}"
    )
    rates = f"from {percent(drop['rate_before'])} to {percent(drop['rate_during'])}"
    runs = [
        count_link(side.finished, outcome="finished", **side.conditions)
        for side in (during, before)
    ]
    mix = is_pooled and " Agents are pooled here: choose one to rule out a change in their mix."
    note = [f"{when}: ", runs[0], ", against ", runs[1], " before."]
    changes = [row for row in drop["changes"] if row["beyond_chance"]][:_SHOWN]
    return el(
        "section.card.alarm",
        heading(
            f"Completion{of} fell {rates}", [note, " These shares of runs changed with it.", mix]
        ),
        changes_table(changes, before, during),
    )


def _consistency(trials: list[Row], *, pooled: bool) -> None:
    def chance(row: Row) -> Html:
        return el("span.share.long", meter(row["pass_hat_k"]), percent(row["pass_hat_k"]))

    repeated = trials[1]
    kinds = (
        f"Of {counted(repeated['tasks'], 'task')} with repeated trials, {repeated['always']:,} "
        f"always succeed, {repeated['sometimes']:,} sometimes and {repeated['never']:,} never."
    )
    judged = " Only verified runs count, so judging the worst runs first makes this too low."
    with card("Consistency", [kinds, judged, pooled and " Versions are pooled."]):
        draw(
            table(
                trials[:_SHOWN],
                Column("Trials of a task", lambda row: row["k"]),
                Column("Chance that all succeed (pass^k)", chance),
                Column("Tasks", lambda row: count(row["tasks"]), "number"),
            )
        )


def _hardest(tasks: list[Row]) -> Html:
    def score(row: Row) -> Content:
        of_task = {"task": row["task"], "verified": True}
        successes = runs_link(row["successes"], outcome="completed", **of_task)
        return [successes, " of ", runs_link(row["trials"], outcome="finished", **of_task)]

    return table(
        [row for row in tasks if row["succeeds"] != "always"],
        Column("Task", lambda row: clip(task_name(row["task"]), 80), "wide"),
        Column("Succeeded", score, "number"),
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
