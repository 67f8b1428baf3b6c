"""Which tools fail, how, and what the models behind the calls cost."""

import streamlit as st

from lusser_collector import History
from lusser_collector.analysis.words import counted, dollars, duration, percent
from lusser_dashboard.context import PageContext, Row
from lusser_dashboard.controls import scope_or_notice, title_bar, warn_if_pooled
from lusser_dashboard.figures import CallFigures, examples, figure, runs_link
from lusser_dashboard.markup import Content, Html, draw, el
from lusser_dashboard.parts import Column, clip, count, panel, pill, sentence, share, table

_MOST_ERRORS = 20
_MOST_PATHS = 8
_WASTE_FILTERS: dict[str, Row] = {
    "failed": {"outcome": "unsuccessful"},
    "looping": {"outcome": "finished", "flag": "loop"},
    "all finished": {"outcome": "finished"},
}


def show(context: PageContext) -> None:
    title_bar(context, "Tools", "Which calls fail, and in what way.")
    if not (scope := scope_or_notice(context)):
        return
    warn_if_pooled(context, scope)
    results, calls = context.rows(History.calls, scope), CallFigures(context, scope)
    calls.load("result")
    calls.load(failure="any")
    draw(_figures(results, calls, *context.rows(History.repairs, scope)))
    calls.load("tool")
    calls.load("tool", failure="any")
    calls.load("tool", "argument", failure="invalid_arguments")
    tools = _tools(context.rows(History.tools, scope), calls)
    draw(panel("Each tool", "Those that fail most come first.", tools))
    left, right = st.columns([3, 2])
    with left:
        calls.load("tool", "failure", "error")
        errors = _errors(context.rows(History.errors, scope, limit=_MOST_ERRORS), calls)
        note = "Messages that differ only in their values count as one."
        draw(panel("Commonest errors", note, errors))
    with right:
        paths = context.rows(History.paths, scope, limit=_MOST_PATHS)
        panels = (
            panel("Every call, by result", None, _results(results, calls)),
            bool(paths) and panel("Against the expected tools", None, _paths(paths)),
            _waste(context.rows(History.waste, scope)),
        )
        draw(el("div.stack", panels))
    if models := context.rows(History.models, scope):
        draw(panel("Models", None, _models(models)))


def _figures(results: list[Row], calls: CallFigures, repairs: Row) -> Html:
    by_result = {row["result"]: row for row in results}
    success, invalid = by_result["success"], by_result["invalid arguments"]
    failed = sum(row["failed"] for row in results)
    return el(
        "div.figures",
        figure(
            "Successful calls",
            percent(success["share"]),
            "Ran well, and were the right call",
            calls.show(counted(success["calls"], "call"), result="success"),
        ),
        figure(
            "Worked at the first try",
            percent(repairs["first_try_success"]),
            f"of {counted(repairs['first_tries'], 'call')} that were not repairs",
            calls.show(counted(failed, "failed call"), failure="any"),
        ),
        figure(
            "Worked in the end",
            percent(repairs["success_after_repair"]),
            f"with the {counted(repairs['repaired'], 'repair')} that worked, "
            f"of {count(repairs['repair_calls'])} tried",
        ),
        figure(
            "Invalid arguments",
            percent(invalid["share"]),
            calls.show(counted(invalid["calls"], "call"), result="invalid arguments"),
        ),
    )


def _tools(tools: list[Row], calls: CallFigures) -> Html:
    def argument(row: Row) -> Content:
        if (name := row["wrong_argument"]) is None:
            return "-"
        times = counted(row["wrong_argument_calls"], "call")
        shown = calls.show(times, tool=row["tool"], failure="invalid_arguments", argument=name)
        return [el("code", clip(name, 60)), " ", el("span.muted.small", shown)]

    def latency(title: str, name: str) -> Column:
        return Column(title, lambda row: duration(row[name]), "number", name)

    return table(
        tools,
        Column("Tool", lambda row: el("code", clip(row["tool"], 100)), "wide"),
        Column("Calls", lambda row: calls.show(row["calls"], tool=row["tool"]), "calls"),
        Column(
            "Failed",
            lambda row: calls.show(row["failed"], tool=row["tool"], failure="any"),
            "calls",
        ),
        Column("Failure rate", lambda row: share(row["failure_rate"], "bad")),
        Column("Argument most often wrong", argument, needs="wrong_argument"),
        latency("Median", "p50_ms"),
        latency("95th percentile", "p95_ms"),
        latency("99th", "p99_ms"),
        empty="These runs called no tool.",
    )


def _errors(errors: list[Row], calls: CallFigures) -> Html:
    def selects(row: Row) -> Row:
        error = row["shape"] or row["failure"]
        return {"tool": row["tool"], "failure": row["failure"], "error": error}

    def error(row: Row) -> Content:
        kind = pill(row["failure"] or "failed", "bad")
        return [
            el("div.row", el("code", clip(row["tool"], 100)), kind),
            el("span.line.muted.small", row["example"], title=row["example"]),
        ]

    return table(
        errors,
        Column("Error", error, "fill"),
        Column("Calls", lambda row: calls.show(row["calls"], **selects(row)), "calls"),
        Column("Examples", lambda row: examples(row["example_runs"], **selects(row)), "tight"),
        empty="No call has failed.",
    )


def _results(results: list[Row], calls: CallFigures) -> Html:
    return table(
        results,
        Column("Result", lambda row: sentence(row["result"])),
        Column("Calls", lambda row: calls.show(row["calls"], result=row["result"]), "calls"),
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

    def selects(row: Row) -> Row:
        return {"deviation": row["finding"], "tool": row["tool"]}

    return table(
        paths,
        Column("Finding", finding, "wide"),
        Column("Runs", lambda row: runs_link(row["runs"], **selects(row)), "number"),
        Column(
            "Failed",
            lambda row: runs_link(row["failed_runs"], outcome="unsuccessful", **selects(row)),
            "number",
        ),
        Column("Examples", lambda row: examples(row["example_runs"], **selects(row)), "tight"),
    )


def _waste(waste: list[Row]) -> Html:
    def runs(row: Row) -> Content:
        selects = _WASTE_FILTERS.get(row["kind"])
        return runs_link(row["runs"], **selects) if selects else count(row["runs"])

    def cost(row: Row) -> Content:
        return _cost(row["cost_usd"], row["unpriced_runs"])

    finished = waste[-1]
    is_priced = finished["cost_usd"] is not None  # otherwise only empty rows would show a cost
    unpriced = bool(finished["unpriced_runs"]) and (
        f" Costs leave out {counted(finished['unpriced_runs'], 'run')} with no known price."
        if is_priced
        else " No run has a known price."
    )
    rows = table(
        waste,
        Column("Runs that are", lambda row: sentence(row["kind"])),
        Column("Runs", runs, "number"),
        Column("Calls", lambda row: count(row["calls"]), "number"),
        *([Column("Cost", cost, "number")] if is_priced else []),
    )
    return panel("Waste", ["What failed and looping runs used.", unpriced], rows)


def _cost(known: float | None, unpriced: int) -> Content:
    is_partial = known is not None and bool(unpriced)
    return [dollars(known), is_partial and el("span.muted", f" ({unpriced:,} unpriced)")]


def _models(models: list[Row]) -> Html:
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
        Column(
            "Cost", lambda row: _cost(row["cost_usd"], row["unpriced_calls"]), "number", "cost_usd"
        ),
    )
