"""Each score's mean and trend, and whether it agrees with people."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import altair as alt
import streamlit as st

from lusser_collector import Filter, History
from lusser_collector.analysis.score_conditions import ScoreCondition
from lusser_collector.analysis.words import (
    counted,
    percent,
    score_change,
    score_interval,
    score_mean,
)
from lusser_dashboard import charts, url
from lusser_dashboard.context import PageContext, Row
from lusser_dashboard.controls import choice, scope_or_notice, title_bar, warn_if_pooled
from lusser_dashboard.figures import runs_link
from lusser_dashboard.markup import Content, Html, draw, el
from lusser_dashboard.parts import Column, blank, clip, count, heading, moment, panel, pill, table

_MOST_NAMES, _MOST_CHARTS = 100, 6
_TONES = {"better than chance": "good", "no better than chance": "warn"}
_NAME = Column("Score", lambda row: el("b", clip(row["name"], 60)), "wide")


def show(context: PageContext) -> None:
    title_bar(context, "Scores", "What users, evaluators and reviewers say of the runs.")
    if not (scope := scope_or_notice(context)):
        return
    if not (rows := context.rows(History.score_summary, scope)):
        draw(el("section.card", _none_yet()))
        return
    warn_if_pooled(context, scope)
    rows = sorted(rows, key=lambda row: -row["runs"])[:_MOST_NAMES]
    draw(_summary(rows))
    _trends(context, scope, [row for row in rows if row["runs"]])
    if agreement := context.rows(History.agreement, scope):
        draw(_agreement(sorted(agreement, key=lambda row: -row["runs"])[:_MOST_NAMES]))


def _none_yet() -> Html:
    return blank(
        el("b", "These runs have no scores."),
        el("br"),
        "Give one with ",
        el("code", 'run.score("grounded", 0.83)'),
        ", send users' feedback to ",
        el("code", "POST /api/scores"),
        ", or score stored runs with ",
        el("code", "lusser evaluate MODULE:FUNCTION"),
        ".",
    )


def _summary(rows: Sequence[Row]) -> Html:
    def having(row: Row, runs: int, label: Content = None, *condition: str) -> Content:
        return runs_link(runs, label, score=str(ScoreCondition(row["name"], *condition)))

    def values(row: Row) -> Content:
        if row["labels"]:
            return [
                el(
                    "span.chip",
                    clip(it["label"], 40),
                    " ",
                    having(row, it["runs"], None, "=", it["label"]),
                )
                for it in row["labels"]
            ]
        if row["mean"] is None:
            return None
        if row["kind"] == "boolean":
            words, condition = "Runs with false →", ("=", "false")
        else:
            limit = f"{row['mean']:.3g}"
            words, condition = f"Runs below {limit} →", ("<", limit)
        asked = str(ScoreCondition(row["name"], *condition))
        return el("a", words, href=url.narrowed("runs", score=asked))

    return panel(
        "Every score",
        "Each run counts once. An evaluator's error is not a low score, and is counted apart.",
        table(
            rows,
            _NAME,
            Column("Runs", lambda row: having(row, row["runs"]), "number"),
            Column("Mean", lambda row: score_mean(row["mean"], row["kind"]), "number", "mean"),
            Column("95% interval", score_interval, "number", "low"),
            Column("Errors", lambda row: count(row["errors"]), "number"),
            Column("Values", lambda row: el("div.row", values(row)), "fill"),
        ),
    )


def _trends(context: PageContext, scope: Filter, rows: Sequence[Row]) -> None:
    buckets: dict[str, list[Row]] = {}
    for row in context.rows(History.score_summary, scope, by="time"):
        if row["time"] and row["runs"]:  # An imported run may have no time.
            buckets.setdefault(row["name"], []).append(row)
    rows = [row for row in rows if row["name"] in buckets]
    if len(rows) > _MOST_CHARTS:
        names = sorted(row["name"] for row in rows)
        choice("trend", "Chart another score", names, width=220)
        rows.sort(key=lambda row: row["name"] != url.get("trend"))
    for place, row in enumerate(rows[:_MOST_CHARTS]):
        if place % 2 == 0:
            columns = st.columns(2)
        own = buckets[row["name"]]
        with columns[place % 2], st.container(key=f"card-score-{place}"):
            note = "Its labels" if row["mean"] is None else "Its mean and 95% interval"
            draw(heading(clip(row["name"], 60), f"{note}, by the start of the run."))
            chart = _labels(own) if row["mean"] is None else _means(own, row["kind"])
            charts.plot(chart, "A score over time", 180)


def _point(row: Row) -> Row:
    middle = row["time"] + timedelta(seconds=row["bucket_seconds"] / 2)
    return {"at": middle.timestamp() * 1000, "From": moment(row["time"], seconds=False)}


def _means(buckets: Sequence[Row], kind: str) -> Any:
    """A line ends where a bucket has no score: that is a gap, and not a mean of zero."""
    points, last, line = [], None, 0
    for row in sorted(buckets, key=lambda row: row["time"]):
        line += last != row["time"] - timedelta(seconds=row["bucket_seconds"])
        last = row["time"]
        told = f"{score_mean(row['mean'], kind)} over {counted(row['runs'], 'run')}"
        figures = {name: row[name] for name in ("mean", "low", "high")}
        points.append(_point(row) | figures | {"line": line, "Mean": told})
    means = [row["mean"] for row in buckets if row["mean"] is not None]
    least, most = min(means, default=0), max(means, default=1)
    roomy = [min(least, 0) * 1.25, max(most, 0) * 1.25]  # for the band
    scale = alt.Scale(domain=[0, 1] if 0 <= least <= most <= 1 else roomy)
    axis = alt.Axis(tickCount=5, format=",~f" if kind == "number" else "%")
    y = alt.Y("mean:Q", title=None, scale=scale, axis=axis)
    base = charts.points(points).encode(x=charts.time_axis(buckets), detail="line:N")
    return alt.layer(
        base.mark_area(opacity=0.13, color=charts.ACCENT, clip=True).encode(
            y=alt.Y("low:Q", title=None, scale=scale, axis=axis), y2="high:Q"
        ),
        base.mark_line(strokeWidth=2, color=charts.ACCENT).encode(y=y),
        base.mark_circle(size=45, opacity=1, color=charts.ACCENT).encode(
            y=y, tooltip=["From:N", "Mean:N"]
        ),
    )


def _labels(buckets: Sequence[Row]) -> Any:
    points = [
        _point(row) | {"Label": clip(it["label"], 40), "Runs": it["runs"]}
        for row in buckets
        for it in row["labels"]
    ]
    colour = alt.Color("Label:N", scale=alt.Scale(range=list(charts.SERIES)))
    bars = charts.points(points).mark_bar(size=8)
    return bars.encode(
        x=charts.time_axis(buckets),
        y=alt.Y("Runs:Q", axis=alt.Axis(tickMinStep=1, tickCount=5)),
        color=colour,
        tooltip=["From:N", "Label:N", "Runs:Q"],
    )


def _agreement(rows: Sequence[Row]) -> Html:
    def result(row: Row) -> Html:
        return pill(row["result"], _TONES.get(row["result"], "plain"))

    def kappa(row: Row) -> str:
        return "-" if row["kappa"] is None else f"{row['kappa']:.2f}"

    return panel(
        "Agreement with people",
        [
            "Each score against people's verdicts. Kappa is 0 for agreement by chance, and 1 for "
            "full agreement. For a fair test, judge ",
            el("a", "the random audit", href=url.link("runs", audit=True)),
            ".",
        ],
        table(
            rows,
            _NAME,
            Column("Result", result),
            Column("Judged runs", lambda row: count(row["runs"]), "number"),
            Column("Agrees", lambda row: percent(row["agreement"]), "number", "agreement"),
            Column("Kappa", kappa, "number", "kappa"),
            Column("Reading", lambda row: el("span.said.small", row["reading"]), "fill"),
        ),
    )


def changes(rows: Sequence[Row], base: str, candidate: str) -> Content:
    """A comparison's scores. `base` and `candidate` are the titles of the two sides."""

    def side(name: str, title: str) -> Column:
        def cell(row: Row) -> Content:
            runs = el("span.muted.small", f" of {counted(row[f'{name}_runs'], 'run')}")
            return [score_mean(row[f"{name}_mean"], row["kind"]), runs]

        return Column(title, cell, "number")

    def name(row: Row) -> Content:
        return [el("b", clip(row["name"], 60)), row["label"] and f" = {clip(row['label'], 40)}"]

    def result(row: Row) -> Html:
        return pill(row["result"], "plain" if row["result"] == "cannot tell" else "info")

    return bool(rows) and panel(
        "Scores",
        "The candidate's mean is higher or lower when the 95% interval leaves out zero.",
        table(
            rows[:_MOST_NAMES],
            Column("Score", name, "wide"),
            side("base", base),
            side("candidate", candidate),
            Column("Change", score_change, "number"),
            Column("Result", result),
        ),
    )
