"""Whether the flags, the signals, risk and the agent's own confidence are worth believing."""

from collections.abc import Callable
from dataclasses import replace

import streamlit as st

from lusser.rules.conventions import LOW_CONFIDENCE_THRESHOLD
from lusser_collector import Filter, History
from lusser_collector.analysis.readings import ranking, threshold_advice, threshold_text
from lusser_collector.analysis.words import counted, interval, percent
from lusser_dashboard import charts, url
from lusser_dashboard.context import PageContext, Row
from lusser_dashboard.controls import bound, scope_or_notice, title_bar, warn_if_pooled
from lusser_dashboard.figures import runs_link
from lusser_dashboard.markup import Content, Html, draw, el
from lusser_dashboard.parts import (
    Column,
    blank,
    card,
    count,
    fields,
    heading,
    meter,
    notice,
    panel,
    pill,
    sentence,
    spaced,
    table,
)

_REVIEW_LOAD = 0.1
_LOPSIDED = 0.1  # how far the flagged share of the judged runs may be from that of all runs


def show(context: PageContext) -> None:
    title_bar(
        context,
        "Confidence",
        "Whether a flag, a signal, risk or the agent's own doubt points at a failure.",
    )
    if not (scope := scope_or_notice(context)):
        return
    warn_if_pooled(context, scope)
    flags = context.rows(History.flags, scope)
    draw(el("div.stack", _bias(context, scope, flags[-1]["runs"]), _flags(flags)))
    [quality] = context.rows(History.risk_quality, scope)
    draw(el("div.stack", _risk(quality), _signals(context.rows(History.signals, scope))))
    _confidence(context, scope)


def _bias(context: PageContext, scope: Filter, judged_flagged: int) -> Content:
    """A warning when the judged runs are not like the others."""
    [total] = context.rows(History.completion, replace(scope, outcome="finished"))
    if not total["verified"]:
        return None
    share = judged_flagged / total["verified"]
    return abs(share - total["flagged_share"]) > _LOPSIDED and notice(
        "warn",
        f"{percent(share)} of the judged runs are flagged, against "
        f"{percent(total['flagged_share'])} of all finished runs. So the shares of failures "
        "caught on this page hold only for the judged runs. To find the failures that nothing "
        "flagged, judge ",
        el("a", "the random audit", href=url.link("runs", audit=True)),
        ".",
    )


def _flags(flags: list[Row]) -> Html:
    def name(row: Row) -> str:
        return "Any flag" if row["flag"] == "any" else sentence(spaced(row["flag"]))

    def selects(row: Row) -> Row:
        return {"flagged": True} if row["flag"] == "any" else {"flag": row["flag"]}

    def judged(row: Row) -> Content:
        return runs_link(row["runs"], verified=True, outcome="finished", **selects(row))

    title, base_rate = "Each flag as a sign of failure", flags[0]["base_rate"]
    if base_rate is None:
        return panel(title, None, blank("No run is verified yet. Judge some, and this fills in."))
    return panel(
        title,
        f"Precision is how often a judged run with the flag had failed. The tick marks the "
        f"{percent(base_rate)} of all judged runs that failed: a flag is worth reading when its "
        "whole interval is above that.",
        table(
            flags,
            Column("Flag", name),
            Column("Judged runs", judged, "number"),
            *_precision_columns(selects),
        ),
    )


def _risk(quality: Row) -> Html:
    tone = {"better than chance": "good", "no better than chance": "warn"}.get(quality["result"])
    calibration = quality["auroc"] is not None and (
        f" Of the {counted(quality['runs'], 'judged run')}, risk expected "
        f"{percent(quality['mean_risk'])} to fail, and {percent(quality['failure_rate'])} did."
    )
    riskiest = el("a", "The riskiest runs →", href=url.link("runs", risky=True))
    title = ["Risk ", pill(quality["result"], tone or "plain")]
    note = "The chance that a run failed, learned from your verdicts on other runs."
    return el(
        "section.card", heading(title, note, riskiest), el("p", quality["reading"], calibration)
    )


def _signals(signals: list[Row]) -> Html:
    def name(row: Row) -> Content:
        return [
            el("span.line", sentence(spaced(row["signal"]))),
            el("span.line.muted.small", row["meaning"], title=row["meaning"]),
        ]

    def seen(row: Row) -> Content:
        return runs_link(row["seen"], signal=row["signal"], outcome="finished")

    return panel(
        "Each signal as a sign of failure",
        "A signal needs no verdict. Its precision differs between agents, so these are your own.",
        table(
            signals,
            Column("Signal", name, "fill"),
            Column("Runs", seen, "number"),
            Column("Judged", lambda row: count(row["runs"]), "number"),
            *_precision_columns(lambda row: {"signal": row["signal"]}),
            empty="No finished run has a signal.",
        ),
    )


def _precision_columns(selects: Callable[[Row], Row]) -> list[Column]:
    def failed(row: Row) -> Content:
        return runs_link(row["failed"], verified=True, outcome="unsuccessful", **selects(row))

    def precision(row: Row) -> Html:
        bar = meter(row["precision"], "info", row["base_rate"])
        return el("span.share.long", bar, percent(row["precision"]))

    return [
        Column("Failed", failed, "number"),
        Column("Precision", precision, "spaced"),
        Column("95% interval", lambda row: interval(row["low"], row["high"]), "number"),
        Column("Failures caught", lambda row: percent(row["recall"]), "number"),
        Column("Reading", lambda row: pill(row["reading"]), "spaced"),
    ]


def _confidence(context: PageContext, scope: Filter) -> None:
    if not (bins := context.rows(History.calibration, scope)):
        message = blank(
            el("b", "No step in these runs has a confidence."),
            el("br"),
            "Give one with ",
            el("code", "run.call(tool, arguments, confidence=0.93)"),
            ", or set ",
            el("code", "lusser.confidence"),
            " on a span.",
        )
        draw(el("section.card", message))
        return
    rankings = context.rows(History.confidence, scope, review_load=_REVIEW_LOAD)
    left, right = st.columns(2)
    with left, card("Calibration", "Below the dashed line, the agent is surer than it should be."):
        charts.plot(charts.calibration(bins), "Share of right calls by stated confidence", 300)
        has_several_sources = len(rankings) > 3
        shown = rankings if has_several_sources else rankings[:2]
        draw(el("p.reading", ranking(row)) for row in shown)
    advice = threshold_advice(rankings[0], _REVIEW_LOAD)
    with right, card("Choose a threshold", "Try one here. That changes no setting."):
        if curve := context.rows(History.thresholds, scope):
            _threshold(curve)
            draw(notice("info", advice or "Judge at least 10 failed and 10 good runs for advice."))
        else:
            draw(blank("No verified run has a confidence yet."))


@st.fragment
def _threshold(curve: list[Row]) -> None:
    asked = url.fraction("threshold", LOW_CONFIDENCE_THRESHOLD)
    at = min(curve, key=lambda row: abs(row["threshold"] - asked))
    charts.plot(charts.thresholds(curve, at), "What each threshold would flag", 240)
    st.select_slider(
        "Flag a step below",
        [row["threshold"] for row in curve],
        format_func=threshold_text,
        **bound("threshold", at["threshold"]),
    )
    facts = {
        "To review": f"{counted(at['flagged'], 'run')} ({percent(at['review_load'])} of all)",
        "Known failures caught": f"{count(at['caught'])} ({percent(at['recall'])})",
        "Failed, of those judged": percent(at["precision"]),
    }
    draw(fields(facts, "facts"))
