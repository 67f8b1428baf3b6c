"""Which tools fail, how, and what the models behind the calls cost."""

import streamlit as st

from lusser_collector import History
from lusser_collector.analysis.words import counted, dollars, duration, percent
from lusser_dashboard import url
from lusser_dashboard.context import PageContext, Row
from lusser_dashboard.controls import scope_or_notice, title_bar
from lusser_dashboard.markup import Content, Html, draw, el
from lusser_dashboard.parts import (
    Column,
    anchor,
    clip,
    count,
    examples,
    figure,
    panel,
    pill,
    sentence,
    share,
    table,
)

_MOST_ERRORS = 20
_MOST_PATHS = 8


def show(context: PageContext) -> None:
    title_bar(context, "Tools", "Which calls fail, and in what way.")
    if not (scope := scope_or_notice(context)):
        return
    results = context.rows(History.calls, scope)
    draw(_figures(results, *context.rows(History.repairs, scope)))
    draw(
        panel(
            "Each tool",
            "Those that fail most come first.",
            _tools(context.rows(History.tools, scope)),
        )
    )
    left, right = st.columns([3, 2])
    with left:
        errors = context.rows(History.errors, scope, limit=_MOST_ERRORS)
        draw(
            panel(
                "Commonest errors",
                "Messages that differ only in their values count as one.",
                _errors(errors),
            )
        )
    with right:
        paths = context.rows(History.paths, scope, limit=_MOST_PATHS)
        used = _waste(context.rows(History.waste, scope))
        panels = (
            panel("Every call, by result", None, _results(results)),
            bool(paths) and panel("Against the expected tools", None, _paths(paths)),
            panel("Waste", "What failed and looping runs used.", used),
        )
        draw(el("div.stack", panels))
    if models := context.rows(History.models, scope):
        draw(panel("Models", None, _models(models)))


def _figures(results: list[Row], repairs: Row) -> Html:
    by_result = {row["result"]: row for row in results}
    success, invalid = by_result["success"], by_result["invalid arguments"]
    return el(
        "div.figures",
        figure(
            "Successful calls",
            percent(success["share"]),
            f"{count(success['calls'])} ran well and were the right call",
            href=url.link("runs"),
        ),
        figure(
            "Worked at the first try",
            percent(repairs["first_try_success"]),
            f"of {counted(repairs['first_tries'], 'call')} that were not repairs",
            href=url.link("runs", flag="failed_step"),
        ),
        figure(
            "Worked in the end",
            percent(repairs["success_after_repair"]),
            f"with the {counted(repairs['repaired'], 'repair')} that worked, "
            f"of {count(repairs['repair_calls'])} tried",
            href=url.link("runs", flag="failed_step"),
        ),
        figure(
            "Invalid arguments",
            percent(invalid["share"]),
            counted(invalid["calls"], "call"),
            href=url.link("runs", failure="invalid_arguments"),
        ),
    )


def _tool(row: Row, **more: str) -> Html:
    return anchor(el("code", clip(row["tool"], 100)), url.link("runs", tool=row["tool"], **more))


def _tools(tools: list[Row]) -> Html:
    def argument(row: Row) -> Content:
        if row["wrong_argument"] is None:
            return "-"
        times = el("span.muted", f" in {counted(row['wrong_argument_calls'], 'call')}")
        return anchor(
            [el("code", clip(row["wrong_argument"], 60)), times],
            url.link("runs", tool=row["tool"], failure="invalid_arguments"),
        )

    def latency(title: str, name: str) -> Column:
        return Column(title, lambda row: duration(row[name]), "number", name)

    return table(
        tools,
        Column("Tool", _tool, "wide"),
        Column("Calls", lambda row: count(row["calls"]), "number"),
        Column("Failed", lambda row: count(row["failed"]), "number"),
        Column("Failure rate", lambda row: share(row["failure_rate"], "bad"), "spaced"),
        Column("Argument most often wrong", argument, needs="wrong_argument"),
        latency("Median", "p50_ms"),
        latency("95th percentile", "p95_ms"),
        latency("99th", "p99_ms"),
        empty="These runs called no tool.",
    )


def _errors(errors: list[Row]) -> Html:
    return table(
        errors,
        Column(
            "Error",
            lambda row: [
                el(
                    "div.row",
                    _tool(row, failure=row["failure"]),
                    pill(row["failure"] or "failed", "bad"),
                ),
                el("span.line.muted.small", row["example"], title=row["example"]),
            ],
            "fill",
        ),
        Column("Calls", lambda row: count(row["calls"]), "number"),
        Column("Examples", lambda row: examples(row["example_runs"]), "tight"),
        empty="No call has failed.",
    )


def _results(results: list[Row]) -> Html:
    return table(
        results,
        Column("Result", lambda row: sentence(row["result"])),
        Column("Calls", lambda row: count(row["calls"]), "number"),
        Column(
            "Share",
            lambda row: share(row["share"], "good" if row["result"] == "success" else "bad"),
            "tight",
        ),
    )


def _paths(paths: list[Row]) -> Html:
    def finding(row: Row) -> Content:
        if row["tool"] is None:
            return sentence(row["finding"])
        return [el("code", clip(row["tool"], 60)), " ", el("span.muted", row["finding"])]

    return table(
        paths,
        Column("Finding", finding, "wide"),
        Column("Runs", lambda row: count(row["runs"]), "number"),
        Column("Failed", lambda row: count(row["failed_runs"]), "number"),
        Column("Examples", lambda row: examples(row["example_runs"]), "tight"),
    )


def _waste(waste: list[Row]) -> Html:
    is_priced = waste[-1]["cost_usd"] is not None  # otherwise only empty rows would show a cost
    cost = [Column("Cost", lambda row: dollars(row["cost_usd"]), "number")] if is_priced else []
    return table(
        waste,
        Column("Runs that are", lambda row: sentence(row["kind"]), "wide"),
        Column("Runs", lambda row: count(row["runs"]), "number"),
        Column("Calls", lambda row: count(row["calls"]), "number"),
        *cost,
    )


def _models(models: list[Row]) -> Html:
    def cost(row: Row) -> Content:
        partly = row["cost_usd"] is not None and bool(row["unpriced_calls"])
        return [
            dollars(row["cost_usd"]),
            partly and el("span.muted", f" ({count(row['unpriced_calls'])} unpriced)"),
        ]

    return table(
        models,
        Column("Model", lambda row: clip(row["model"], 100) or "Not named", "wide"),
        Column("Requests", lambda row: count(row["calls"]), "number"),
        Column("Failed", lambda row: count(row["failed"]), "number"),
        Column("Cut off", lambda row: count(row["cut_off"]), "number"),
        Column("Commonest error", lambda row: row["commonest_error"], "wide", "commonest_error"),
        Column(
            "Mean time", lambda row: duration(row["mean_latency_ms"]), "number", "mean_latency_ms"
        ),
        Column("Tokens in", lambda row: count(row["input_tokens"]), "number", "input_tokens"),
        Column("Tokens out", lambda row: count(row["output_tokens"]), "number", "output_tokens"),
        Column("Cost", cost, "number", "cost_usd"),
    )
