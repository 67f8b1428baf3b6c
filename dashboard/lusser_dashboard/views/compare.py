"""Is one version better than another?"""

import re
from dataclasses import replace

import streamlit as st

from lusser_collector import Filter, History
from lusser_collector.analysis.hints import versions_by_agent, why_empty
from lusser_collector.analysis.words import counted, dollars, duration, listed, percent, points
from lusser_dashboard import url
from lusser_dashboard.context import PageContext, Row
from lusser_dashboard.controls import bound, page_links, title_bar
from lusser_dashboard.figures import figure, rate_notes, runs_link
from lusser_dashboard.markup import Content, Html, draw, el
from lusser_dashboard.parts import (
    Column,
    anchor,
    blank,
    clip,
    count,
    notice,
    panel,
    table,
    task_name,
    tone_of,
)
from lusser_dashboard.views import scores
from lusser_dashboard.views.changes import Side, changes_table

_TASKS_A_PAGE = 15
_MOST_AGENTS = 20
_SIDES = ("base", "candidate")


def show(context: PageContext) -> None:
    title_bar(
        context,
        "Compare",
        "Whether one version completes more than another, beyond chance.",
        version=False,
    )
    scope = replace(url.scope(), version=None)
    if why := context.ask(why_empty, scope):
        draw(notice("warn", why))
        return
    groups = context.rows(versions_by_agent, scope)
    versions = sorted({row["version"] for row in groups}, key=_in_natural_order)
    if len(versions) < 2 and not all(map(url.get, _SIDES)):
        draw(el("section.card", _one_version(versions, scope)))
        return
    asked = [url.get(side) for side in _SIDES]
    agents = {row["agent"] for row in groups if row["version"] in asked or not all(asked)}
    if len(agents) > 1:
        draw(_choose_agent(groups))
        return
    with st.container(horizontal=True):
        base, candidate = (_side(side, versions, at) for at, side in enumerate(_SIDES, -2))
    if base == candidate:
        draw(notice("info", "Choose two different versions."))
        return
    [row] = context.rows(
        History.compare, replace(scope, version=base), replace(scope, version=candidate)
    )
    # Names can be as long as a model's, and alike until the end, so tables say which side it is.
    is_short = max(len(base), len(candidate)) <= 12
    sides = [
        Side(version if is_short else side.title(), row[f"{side}_finished"], {"version": version})
        for side, version in zip(_SIDES, (base, candidate), strict=True)
    ]
    draw(
        el(
            "div.stack",
            _verdict(row, clip(base, 100), clip(candidate, 100)),
            _estimated(row),
            [notice("warn", message) for message in row["warnings"]],
            _figures(row, base, candidate),
            scores.changes(row["scores"], sides[0].title, sides[1].title),
        )
    )
    left, right = st.columns([2, 1])
    with left:
        changes = changes_table(row["changes"], *sides)
        draw(panel("What else changed", "Shares of each version's finished runs.", changes))
    with right:
        draw(_tasks(row, sides))


def _one_version(versions: list[str], scope: Filter) -> Html:
    have = f"only the version {clip(versions[0], 60)}" if versions else "no version"
    advice: Content = "Widen the filters, or name another with "
    if scope == Filter():
        advice = "Name one with "
    return blank(
        el("b", f"A comparison needs runs of two versions, and these runs have {have}."),
        el("br"),
        advice,
        el("code", 'executor.run(agent, version="v2")'),
        " or ",
        el("code", "lusser import --version v2"),
        ".",
    )


def _choose_agent(groups: list[Row]) -> Html:
    versions: dict[str | None, list[str]] = {}
    for row in groups:
        versions.setdefault(row["agent"], []).append(row["version"])

    def name(row: Row) -> Html:
        pair = {side: url.get(side) for side in _SIDES}
        has_pair = all(version in row["versions"] for version in pair.values())
        link = url.narrowed("compare", agent=row["agent"] or "", **(pair if has_pair else {}))
        return anchor(clip(row["agent"], 100) or "No name", link)

    def its_versions(row: Row) -> str:
        return listed([clip(each, 60) for each in sorted(row["versions"], key=_in_natural_order)])

    rows: list[Row] = [{"agent": agent, "versions": names} for agent, names in versions.items()]
    rows.sort(key=lambda row: -len(row["versions"]))
    return panel(
        "Choose an agent",
        "These runs are of several agents. Pooled, one agent's share of the runs could pass for "
        "a change between versions.",
        table(rows[:_MOST_AGENTS], Column("Agent", name), Column("Versions", its_versions)),
    )


def _in_natural_order(version: str) -> list[str]:
    return [
        part.rjust(20, "0") if part.isdecimal() else part for part in re.split(r"(\d+)", version)
    ]


def _side(side: str, versions: list[str], default: int) -> str:
    chosen = url.get(side) or versions[default]
    options = dict.fromkeys([*versions, chosen])
    width = min(520, max(220, 60 + 8 * max(map(len, options))))
    st.selectbox(side.title(), options, width=width, **bound(side, chosen))
    return chosen


def _verdict(row: Row, base: str, candidate: str) -> Html:
    result = row["result"]
    title = (
        f"Cannot tell {candidate} from {base}"
        if result == "cannot tell"
        else f"{candidate} is {result} than {base}"
    )
    method = (
        f"Paired on {counted(row['paired_tasks'], 'task')}."
        if row["paired_tasks"]
        else "Not paired by task."
    )
    needed = (
        row["more_runs_needed"]
        and f" About {counted(row['more_runs_needed'], 'more run')} would settle it."
    )
    return el(
        f"section.card.verdict.{tone_of(result)}",
        el(
            "div",
            el("h2", title),
            el(
                "p",
                el("b", f"{points(row['difference'])} points"),
                f" of completion (95% interval {points(row['low'])} to {points(row['high'])}). ",
                method,
                needed or None,
            ),
        ),
        _interval(row),
    )


def _estimated(row: Row) -> Content:
    """The comparison above counts an unjudged run as completed, and this one does not."""
    if not (result := row["estimated_result"]) or row["estimated_low"] == row["low"]:
        return None
    rates = " to ".join(percent(row[f"{side}_estimated_completion"]) for side in _SIDES)
    return notice(
        tone_of(result),
        el("b", f"Allowing for unjudged runs: {result}."),
        f" Estimated completion goes from {rates}: {points(row['estimated_difference'])} points "
        f"(95% interval {points(row['estimated_low'])} to {points(row['estimated_high'])}).",
    )


def _interval(row: Row) -> Html:
    """The difference and its interval, on a line with zero in the middle."""
    reach = 2.4 * max(abs(row["low"]), abs(row["high"]), 0.01)
    low, middle, high = (0.5 + row[name] / reach for name in ("low", "difference", "high"))
    return el(
        "div.interval",
        el("i", style=f"left:{low:.1%};width:{high - low:.1%}"),
        el("b", style=f"left:{middle:.1%}"),
        (el("span.muted.small", word) for word in ("← worse", "no change", "better →")),
        aria_hidden="true",
    )


def _figures(row: Row, base: str, candidate: str) -> Html:
    def growth(share: float | None) -> str:
        return "-" if share is None else f"{share:+.1%}"

    def both(name: str, label: str) -> Content:
        wording = dollars if name.endswith("usd") else duration
        before, after = (row[f"{side}_{name}"] for side in _SIDES)
        shown = ("unknown" if each is None else wording(each) for each in (before, after))
        return (before is not None or after is not None) and f"{' → '.join(shown)} {label}"

    rates = (
        figure(
            f"{side.title()}: {clip(version, 100)}",
            percent(row[f"{side}_completion_rate"]),
            [_score(row, side, version=version), " finished runs completed"],
            *rate_notes(row, f"{side}_"),
        )
        for side, version in zip(_SIDES, (base, candidate), strict=True)
    )
    return el(
        "div.figures.even",
        rates,
        figure(
            "Cost of a run",
            growth(row["cost_change"]),
            both("cost_per_run_usd", "a run") or "Not known",
            both("cost_per_completed_usd", "a completed task"),
        ),
        figure(
            "Time of a run",
            growth(row["latency_change"]),
            both("p50_ms", "median") or "Not known",
            both("p95_ms", "95th percentile"),
        ),
    )


def _score(row: Row, side: str, **conditions: str) -> Content:
    return [
        runs_link(row[f"{side}_completed"], outcome="completed", **conditions),
        " of ",
        runs_link(row[f"{side}_finished"], outcome="finished", **conditions),
    ]


def _tasks(row: Row, sides: list[Side]) -> Html:
    def score(side: str, of: Side) -> Column:
        return Column(
            of.title, lambda task: _score(task, side, task=task["task"], **of.conditions), "number"
        )

    def name(task: Row) -> Content:
        arrow = el("b.good", "▲ ") if task["change"] > 0 else el("b.bad", "▼ ")
        return [arrow, clip(task_name(task["task"]), 80)]

    tasks = row["changed_tasks"]
    page, last = url.page(len(tasks), _TASKS_A_PAGE)
    return panel(
        "Tasks that changed",
        bool(tasks)
        and f"{count(row['tasks_lost'])} lost, {count(row['tasks_won'])} won. Losses come first.",
        table(
            tasks[(page - 1) * _TASKS_A_PAGE : page * _TASKS_A_PAGE],
            Column("Task", name),
            *map(score, _SIDES, sides),
            empty="No task that both ran has changed.",
        ),
        last > 1 and el("div.row", page_links(page, last, "compare", *_SIDES)),
    )
