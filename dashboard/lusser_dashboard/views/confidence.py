"""Whether the flags, and the agent's own confidence, are worth believing."""

import streamlit as st

from lusser.rules.conventions import LOW_CONFIDENCE_THRESHOLD
from lusser_collector import History
from lusser_collector.analysis.words import counted, interval, percent
from lusser_dashboard import charts, url
from lusser_dashboard.context import PageContext, Row
from lusser_dashboard.controls import bound, scope_or_notice, title_bar
from lusser_dashboard.markup import Html, draw, el
from lusser_dashboard.parts import (
    Column,
    anchor,
    blank,
    card,
    clip,
    count,
    fields,
    meter,
    panel,
    pill,
    sentence,
    spaced,
    table,
)


def show(context: PageContext) -> None:
    title_bar(
        context, "Confidence", "Whether a flag, or the agent's own doubt, points at a failure."
    )
    if not (scope := scope_or_notice(context)):
        return
    draw(_flags(context.rows(History.flags, scope)))
    bins = context.rows(History.calibration, scope)
    if not bins:
        how = el("code", "run.call(tool, arguments, confidence=0.93)")
        message = blank(
            el("b", "No step in these runs has a confidence."),
            el("br"),
            "Give one with ",
            how,
            ", or set ",
            el("code", "lusser.confidence"),
            " on a span.",
        )
        draw(el("section.card", message))
        return
    left, right = st.columns(2)
    with (
        left,
        card(
            "Calibration",
            "Below the dashed line, the agent is surer than it should be.",
        ),
    ):
        charts.plot(charts.calibration(bins), "Share of right calls by stated confidence", 300)
        draw(_ranking(context.rows(History.confidence, scope)))
    with (
        right,
        card(
            "Choose a threshold",
            "What it would flag among verified runs. It changes no setting.",
        ),
    ):
        if curve := context.rows(History.thresholds, scope):
            _threshold(curve)
        else:
            draw(blank("No verified run has a confidence yet."))


def _flags(flags: list[Row]) -> Html:
    def name(row: Row) -> Html:
        selected = {"flagged": True} if row["flag"] == "any" else {"flag": row["flag"]}
        return anchor(
            "Any flag" if row["flag"] == "any" else sentence(spaced(row["flag"])),
            url.link("runs", **selected),
        )

    title, base_rate = "Each flag as a sign of failure", flags[0]["base_rate"]
    if base_rate is None:
        return panel(title, None, blank("No run is verified yet. Judge some, and this fills in."))
    return panel(
        title,
        f"The tick marks the {percent(base_rate)} of all verified runs that failed. "
        "A flag is worth reading when its whole interval is above that.",
        table(
            flags,
            Column("Flag", name),
            Column("Runs", lambda row: count(row["runs"]), "number"),
            Column("Failed", lambda row: count(row["failed"]), "number"),
            Column(
                "Precision",
                lambda row: el(
                    "span.share.long",
                    meter(row["precision"], "info", base_rate),
                    percent(row["precision"]),
                ),
                "spaced",
            ),
            Column("95% interval", lambda row: interval(row["low"], row["high"]), "number"),
            Column("Failures caught", lambda row: percent(row["recall"]), "number"),
            Column("Reading", lambda row: pill(row["reading"]), "spaced"),
        ),
    )


def _ranking(rows: list[Row]) -> Html:
    def auroc(row: Row) -> str:
        return "too few cases" if row["too_few"] or row["auroc"] is None else f"{row['auroc']:.2f}"

    return table(
        rows,
        Column(
            "Low confidence as a sign of",
            lambda row: [
                sentence(row["predicts"]),
                row["source"] and el("span.muted", f" ({clip(row['source'], 60)})"),
            ],
        ),
        Column("Cases", lambda row: count(row["cases"]), "number"),
        Column("AUROC (0.5 is chance)", auroc, "number"),
    )


@st.fragment
def _threshold(curve: list[Row]) -> None:
    asked = url.fraction("threshold", LOW_CONFIDENCE_THRESHOLD)
    at = min(curve, key=lambda row: abs(row["threshold"] - asked))
    charts.plot(charts.thresholds(curve, at["threshold"]), "What each threshold would flag", 270)
    st.slider("Flag a step below", 0.0, 1.0, step=0.01, **bound("threshold", at["threshold"]))
    facts = {
        "To review": f"{counted(at['flagged'], 'run')} ({percent(at['review_load'])})",
        "Failed runs caught": f"{count(at['caught'])} ({percent(at['recall'])})",
        "Flagged runs that failed": percent(at["precision"]),
    }
    draw(fields(facts, "facts"))
