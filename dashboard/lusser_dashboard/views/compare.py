"""Is one version better than another?"""

import re
from dataclasses import replace

import streamlit as st

from lusser_collector import History
from lusser_collector.analysis.words import counted, dollars, duration, percent, points
from lusser_dashboard import url
from lusser_dashboard.context import PageContext, Row
from lusser_dashboard.controls import bound, known, title_bar
from lusser_dashboard.markup import Content, Html, draw, el
from lusser_dashboard.parts import (
    Column,
    anchor,
    blank,
    clip,
    count,
    figure,
    notice,
    panel,
    rate_notes,
    table,
    tone_of,
)
from lusser_dashboard.views.changes import changes_table

_MOST_TASKS = 15
_SIDES = ("base", "candidate")


def show(context: PageContext) -> None:
    title_bar(
        context,
        "Compare",
        "Whether one version completes more than another, beyond chance.",
        version=False,
    )
    scope = replace(url.scope(), version=None)
    versions = sorted(known(context, "version", scope), key=_in_natural_order)
    if len(versions) < 2 and not all(map(url.get, _SIDES)):
        how = el("code", 'executor.run(agent, version="v2")')
        message = blank(
            el("b", "A comparison needs runs of two versions."),
            el("br"),
            "Name one with ",
            how,
            " or ",
            el("code", "lusser import --version v2"),
            ".",
        )
        draw(el("section.card", message))
        return
    with st.container(horizontal=True):
        base, candidate = (_side(side, versions, at) for at, side in enumerate(_SIDES, -2))
    if base == candidate:
        draw(notice("info", "Choose two different versions."))
        return
    [row] = context.rows(
        History.compare, replace(scope, version=base), replace(scope, version=candidate)
    )
    names = clip(base, 60), clip(candidate, 60)
    draw(
        el(
            "div.stack",
            _verdict(row, *names),
            [notice("warn", message) for message in row["warnings"]],
            _figures(row, base, candidate),
        )
    )
    left, right = st.columns([2, 1])
    with left:
        draw(
            panel(
                "What else changed",
                "Shares of each version's runs.",
                changes_table(row["changes"], *names, version=candidate),
            )
        )
    with right:
        score = (
            f"{count(row['tasks_won'])} won, {count(row['tasks_lost'])} lost. The largest changes:"
        )
        draw(panel("Tasks that changed", bool(row["changed_tasks"]) and score, _tasks(row, *names)))


def _in_natural_order(version: str) -> list[str]:
    return [
        part.rjust(20, "0") if part.isdecimal() else part for part in re.split(r"(\d+)", version)
    ]


def _side(side: str, versions: list[str], default: int) -> str:
    chosen = url.get(side) or versions[default]
    st.selectbox(side.title(), dict.fromkeys([*versions, chosen]), width=220, **bound(side, chosen))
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
        return (
            before is not None or after is not None
        ) and f"{wording(before)} → {wording(after)} {label}"

    rates = (
        figure(
            f"{clip(version, 40)}: {_score(row, side)} completed",
            percent(row[f"{side}_completion_rate"]),
            *rate_notes(row, f"{side}_"),
            href=url.link("runs", version=version),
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


def _score(row: Row, side: str) -> str:
    return f"{row[f'{side}_completed']:,} of {row[f'{side}_finished']:,}"


def _tasks(row: Row, base: str, candidate: str) -> Html:

    return table(
        row["changed_tasks"][:_MOST_TASKS],
        Column(
            "Task",
            lambda task: anchor(
                clip(task["task"], 80), url.link("runs", task=task["task"], version=None)
            ),
        ),
        Column(base, lambda task: _score(task, "base"), "number"),
        Column(
            candidate,
            lambda task: el(
                "b.good" if task["change"] > 0 else "b.bad",
                "▲ " if task["change"] > 0 else "▼ ",
                _score(task, "candidate"),
            ),
            "number",
        ),
        empty="No task that both ran has changed.",
    )
