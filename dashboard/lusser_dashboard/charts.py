"""Altair charts. Fields have our own names, because Vega reads a field's name as an expression."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import altair as alt
import streamlit as st

from lusser_collector.analysis.readings import threshold_text
from lusser_collector.analysis.words import interval, percent
from lusser_dashboard.context import Row
from lusser_dashboard.parts import clip, count, moment, zone

# Mid tones, which read on both a light and a dark page.
ACCENT, GREY, RED, AMBER, TEAL = "#6d66f2", "#8a90a2", "#e5484d", "#e09112", "#12a594"
SERIES = (ACCENT, TEAL, AMBER, "#d6409f", "#2f9bf0", "#8f6f4e", "#7ca82b", GREY)


_CLOCK_OR_DAY = """
    timeFormat(datum.value, hours(datum.value) || minutes(datum.value) ? '%H:%M' : '%e %b')"""


def plot(chart: Any, description: str, height: int = 250, **options: Any) -> Any:
    styled = (
        chart.properties(
            height=height,
            background="transparent",
            padding={"top": 2, "left": 2, "right": 8, "bottom": 2},
        )
        .configure_axis(
            labelFontSize=12,
            titleFontSize=12,
            titlePadding=8,
            labelColor=GREY,
            titleColor=GREY,
            gridColor=GREY,
            gridOpacity=0.16,
        )
        .configure_legend(
            orient="top",
            title=None,
            labelFontSize=12,
            labelLimit=280,
            offset=6,
            padding=0,
            symbolOpacity=1,
        )
    )
    # Altair has checked each part as it was made; checking the whole again doubles the cost.
    spec = styled.to_dict(validate=False)
    return st.vega_lite_chart(spec=spec, width="stretch", alt=description, **options)


def points(rows: Sequence[Row]) -> alt.Chart:
    return alt.Chart({"values": list(rows)})


def share_axis(field: str, title: str | None = None) -> alt.Y:
    axis = alt.Axis(format="%", tickCount=5)
    return alt.Y(f"{field}:Q", title=title, scale=alt.Scale(domain=[0, 1]), axis=axis)


def _rate(row: Row) -> Row:
    return {
        "rate": row["completion_rate"],
        "low": row["low"],
        "high": row["high"],
        "Completed": f"{percent(row['completion_rate'])} of {count(row['finished'])} runs",
        "Interval": interval(row["low"], row["high"]),
        "Verified": percent(row["verified_share"]),
    }


_RATE_TIPS = ["Completed:N", "Interval:N", "Verified:N"]


def series_name(row: Row) -> str:
    """Names the agent too, where the rows are grouped by it."""
    version = clip(row["version"], 60) or "no version"
    return f"{clip(row['agent'], 40) or 'no name'} · {version}" if "agent" in row else version


def trend_points(buckets: Sequence[Row], link: Callable[[Row], str]) -> list[Row]:
    """A line ends where a bucket has no runs: that is a gap, and not a rate of zero."""
    rows, last, line = [], None, 0
    for row in sorted(buckets, key=lambda row: (series_name(row), row["time"])):
        width = timedelta(seconds=row["bucket_seconds"])
        line += last != (series_name(row), row["time"] - width)
        last = series_name(row), row["time"]
        rows.append(
            _rate(row)
            | {"at": (row["time"] + width / 2).timestamp() * 1000, "line": line}
            | {"Version": series_name(row), "From": moment(row["time"], seconds=False)}
            | {"runs": row["finished"], "link": link(row)}
        )
    return rows


def _extent(buckets: Sequence[Row]) -> tuple[float, float]:
    starts = [row["time"].timestamp() * 1000 for row in buckets]
    return min(starts), max(starts) + buckets[0]["bucket_seconds"] * 1000


def time_axis(buckets: Sequence[Row]) -> alt.X:
    return alt.X(
        "at:T",
        title=f"Start time ({zone()})",
        scale=alt.Scale(domain=[*map(_iso, _extent(buckets))]),
        axis=alt.Axis(tickCount=7, grid=False, labelExpr=_CLOCK_OR_DAY),
    )


def trend(buckets: Sequence[Row], drop: Row | None, link: Callable[[Row], str]) -> Any:
    """assets/figures.js follows the `link` of a point that is clicked."""
    rows, x, (_, end) = trend_points(buckets, link), time_axis(buckets), _extent(buckets)
    colour = alt.Color(
        "Version:N",
        scale=alt.Scale(range=list(SERIES)),
        legend=alt.Legend(symbolOpacity=1, symbolType="circle", columns=3),
    )
    base = points(rows).encode(x=x, color=colour, detail="line:N")
    layers = [
        base.mark_area(opacity=0.13).encode(y=share_axis("low"), y2="high:Q"),
        base.mark_line(strokeWidth=2).encode(y=share_axis("rate")),
        base.mark_circle(size=55, opacity=1, cursor="pointer").encode(
            y=share_axis("rate"), tooltip=["Version:N", "From:N", *_RATE_TIPS]
        ),
    ]
    if drop:
        until = drop["until"].timestamp() * 1000 if drop["until"] else end
        stretch = points([{"at": drop["since"].timestamp() * 1000, "until": until}])
        layers.insert(
            0, stretch.mark_rect(color=RED, opacity=0.08, clip=True).encode(x=x, x2="until:T")
        )
    return alt.layer(*layers)


def _iso(ms: float) -> str:
    return datetime.fromtimestamp(ms / 1000, UTC).isoformat()


def lengths(observed: Sequence[Row], curves: Mapping[str, Sequence[tuple[int, float]]]) -> Any:
    """Completion at each run length, over the curves that the law draws."""
    names = ["Observed", *curves]
    colour = alt.Color(
        "series:N", scale=alt.Scale(domain=names, range=[ACCENT, GREY, TEAL][: len(names)])
    )
    x = alt.X(
        "steps:Q",
        title="Steps in the run",
        axis=alt.Axis(tickMinStep=1, format="d", grid=False, tickCount=10),
        scale=alt.Scale(nice=False, padding=12),
    )
    seen = points(
        [
            _rate(row) | {"steps": row["steps"], "runs": row["finished"], "series": names[0]}
            for row in observed
        ]
    ).encode(x=x, color=colour)
    laws = points(
        [
            {"series": name, "steps": steps, "rate": rate}
            for name, curve in curves.items()
            for steps, rate in curve
        ]
    )
    size = alt.Size("runs:Q", legend=None, scale=alt.Scale(range=[25, 220]))
    return alt.layer(
        laws.mark_line(strokeDash=[5, 4], strokeWidth=2).encode(
            x=x, y=share_axis("rate"), color=colour
        ),
        seen.mark_rule(opacity=0.3, strokeWidth=2).encode(y=share_axis("low"), y2="high:Q"),
        seen.mark_circle(opacity=1).encode(
            y=share_axis("rate"),
            size=size,
            tooltip=[alt.Tooltip("steps:Q", title="Steps"), *_RATE_TIPS],
        ),
    )


def calibration(bins: Sequence[Row]) -> Any:
    x = alt.X(
        "stated:Q",
        title="Confidence that the agent stated",
        scale=alt.Scale(domain=[0, 1]),
        axis=alt.Axis(grid=False, tickCount=10),
    )
    y = share_axis("right", "Calls that were right")
    seen = points(
        [
            {
                "stated": row["mean_confidence"],
                "right": row["right_share"],
                "low": row["low"],
                "high": row["high"],
            }
            | {"Confidence": f"{row['confidence_from']:.1f} to {row['confidence_to']:.1f}"}
            | {"Right": f"{percent(row['right_share'])} of {count(row['steps'])} calls"}
            for row in bins
        ]
    ).encode(x=x)
    ideal = points([{"stated": 0, "right": 0}, {"stated": 1, "right": 1}])
    return alt.layer(
        ideal.mark_line(color=GREY, strokeDash=[5, 4], strokeWidth=1.5).encode(x=x, y=y),
        seen.mark_rule(color=ACCENT, opacity=0.35, strokeWidth=2).encode(y="low:Q", y2="high:Q"),
        seen.mark_line(color=ACCENT).encode(y=y),
        seen.mark_circle(color=ACCENT, size=70, opacity=1).encode(
            y=y, tooltip=["Confidence:N", "Right:N"]
        ),
    )


def thresholds(curve: Sequence[Row], chosen: Row) -> Any:
    """The thresholds are evenly spaced, so that those just below 1 can be told apart."""
    names = {
        "recall": "Known failures caught",
        "precision": "Failed, of those judged",
        "review_load": "Runs to review",
    }
    rows = [
        {"place": place, "series": label, "share": row[name]}
        for place, row in enumerate(curve)
        for name, label in names.items()
    ]
    labels = [threshold_text(row["threshold"]) for row in curve]
    ticks = [*range(0, len(curve) - 6, 10), len(curve) - 1]
    x = alt.X(
        "place:Q",
        title="Threshold",
        scale=alt.Scale(nice=False),
        axis=alt.Axis(grid=False, values=ticks, labelExpr=f"{labels}[datum.value]"),
    )
    colour = alt.Color(
        "series:N", scale=alt.Scale(domain=[*names.values()], range=[ACCENT, TEAL, AMBER])
    )
    return alt.layer(
        points(rows).mark_line(strokeWidth=2).encode(x=x, y=share_axis("share"), color=colour),
        points([{"place": curve.index(chosen)}])
        .mark_rule(color=GREY, strokeDash=[4, 3])
        .encode(x=x),
    )


def of_query(
    marks: Sequence[Row], x: str, y: str, *, over_time: bool, split: bool
) -> tuple[Any, int]:
    """Points over time, or else bars, and the height that they need."""
    legend = alt.Legend() if split else None
    colour = alt.Color("series:N", scale=alt.Scale(range=list(SERIES)), legend=legend)
    # A title gets into the expression that describes a mark, so the marks go undescribed.
    shared: dict[str, Any] = {"color": colour, "tooltip": [alt.Tooltip("y:Q", title="Value")]}
    if over_time:
        chart = points(marks).encode(**shared)
        when = alt.X("x:T", axis=alt.Axis(title=f"{x} ({zone()})"))
        # A line through rows that share a time would zigzag between unrelated values.
        is_line = len({(mark["x"], mark["series"]) for mark in marks}) == len(marks)
        mark = (
            chart.mark_line(point=True, aria=False)
            if is_line
            else chart.mark_circle(size=60, opacity=0.8, aria=False)
        )
        return mark.encode(x=when, y=alt.Y("y:Q", axis=alt.Axis(title=y))), 280
    # Each row has a bar of its own, because Vega would add up the rows that share a label.
    seen: Counter[tuple[str, str]] = Counter()
    labelled = []
    for row in marks:
        seen[key := (row["x"], row["series"])] += 1
        labelled.append(row | {"x": f"{row['x']} ({seen[key]})" if seen[key] > 1 else row["x"]})
    chart = points(labelled).encode(**shared)
    bars = chart.mark_bar(cornerRadiusEnd=3, aria=False).encode(
        x=alt.X("y:Q", axis=alt.Axis(title=y), stack=None),
        y=alt.Y("x:N", sort=None, title=None, axis=alt.Axis(labelLimit=260)),
        yOffset="series:N",
    )
    return bars, 90 + 24 * len(marks)
