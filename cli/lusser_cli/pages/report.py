"""`lusser report`."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from lusser_cli.output import brief, heading, paragraph, print_figures, say
from lusser_cli.pages.comparison import print_changes
from lusser_cli.pages.estimate import print_estimate, print_patterns, print_risk
from lusser_cli.pages.scores import print_scores
from lusser_collector.analysis.readings import ranking, threshold_advice
from lusser_collector.analysis.words import (
    counted,
    dollars,
    duration,
    interval,
    listed,
    percent,
    shorten,
)

Report = Mapping[str, Any]

_ONE_ROW = ("estimate", "compounding", "repairs", "risk_quality")
_MINUTE = "%Y-%m-%d %H:%M %Z"
_TOP = 5
_LENGTH_ROWS = 8


def report_document(tables: Mapping[str, pa.Table]) -> dict[str, Any]:
    """The headline figures, then each table as rows."""
    parts = {name: table.to_pylist() for name, table in tables.items()}
    [total] = parts.pop("completion")
    total["completion_interval"] = [total.pop("low"), total.pop("high")]
    [estimate] = parts["estimate"]
    total["estimated_completion"] = rate = estimate["estimated_completion"]
    total["estimated_interval"] = None if rate is None else [estimate["low"], estimate["high"]]
    total["task_count"] = total.pop("tasks")
    total["pass_hat_k"] = {str(row["k"]): row["pass_hat_k"] for row in parts["consistency"]}
    return dict(total) | parts | {name: parts[name][0] for name in _ONE_ROW}


def print_report(report: Report, review_load: float, *, grouped: bool) -> None:
    if len({row.get("agent") for row in report["groups"]}) > 1:
        paragraph("These figures pool several agents. Choose one with --agent.")
    if report["estimate"]["unjudged"]:
        print_estimate(report)
    if report["runs"]:
        _completion(report, grouped)
        _drop(report)
        print_scores(report["scores"], report["agreement"])
        print_patterns(report)
        _consistency(report)
    _compounding(report)
    if any(row["calls"] for row in report["calls"]):
        _calls(report)
        _tools(report)
    _models(report)
    if report["finished"] > report["completed"]:
        _failed_runs(report)
    _paths(report)
    print_risk(report)
    if report["flagged"]:
        _flags(report)
    if report["calibration"]:
        _confidence(report, review_load)


def _completion(report: Report, grouped: bool) -> None:
    heading("Completion")
    if report["finished"]:
        paragraph(
            f"{percent(report['completion_rate'])} completed "
            f"(95% interval {interval(*report['completion_interval'])}): {report['completed']:,} "
            f"of {counted(report['finished'], 'run')}, "
            f"{percent(report['verified_share'])} verified."
        )
    if report["verified"] < report["finished"]:
        paragraph("A run without a verdict counts as completed if it ends normally.")
    if others := report["runs"] - report["finished"]:
        paragraph(f"Not counted, as waiting, running or cancelled: {counted(others, 'run')}.")
    if report["false_successes"]:
        paragraph(
            f"False successes: {report['false_successes']:,}, or "
            f"{percent(report['false_success_rate'])} of the verified runs that looked successful."
        )
    paragraph(f"Flagged: {counted(report['flagged'], 'run')} ({percent(report['flagged_share'])}).")
    if grouped or len(report["groups"]) > 1:
        say()
        keys = _keys(report["groups"])
        partly_judged = report["estimated_groups"] if report["estimate"]["unjudged"] else []
        estimates = {tuple(row[key] for key in keys): row for row in partly_judged}
        rows = [
            _group(row, estimates.get(tuple(row[key] for key in keys), {}))
            for row in report["groups"]
        ]
        print_figures(rows, left=keys)


def _keys(groups: list[Report]) -> list[str]:
    names = list(groups[0])
    return [name for name in names[: names.index("runs")] if name != "bucket_seconds"]


def _group(row: Report, estimate: Report) -> Report:
    return {name: row[name] for name in _keys([row])} | {
        "runs": row["finished"],
        "completed": percent(row["completion_rate"]),
        "95% interval": interval(row["low"], row["high"]),
        "verified": percent(row["verified_share"]),
        "estimated": percent(estimate.get("estimated_completion")),
        "its interval": interval(estimate.get("low"), estimate.get("high")),
    }


def _drop(report: Report) -> None:
    for drop in report["drop"]:
        of = f" of {shorten(drop['version'], 30)}" if drop["version"] else ""
        rates = f"from {percent(drop['rate_before'])} to {percent(drop['rate_during'])}"
        until = f"to {drop['until']:{_MINUTE}}" if drop["until"] else "on"
        changes = [change for change in drop["changes"] if change["beyond_chance"]]
        heading(f"Completion{of} fell {rates}")
        paragraph(
            f"From {drop['since']:{_MINUTE}} {until}: {counted(drop['runs_during'], 'run')}, "
            f"against {drop['runs_before']:,} before."
            + (" These shares of runs changed with it." if changes else "")
        )
        print_changes(changes)


def _consistency(report: Report) -> None:
    rows = report["consistency"]
    if len(rows) < 2:
        return
    heading("Consistency: all of k trials succeed (verified runs)")
    paragraph("   ".join(f"pass^{row['k']}={row['pass_hat_k']:.3f}" for row in rows))
    repeated = rows[1]
    paragraph(
        f"Of {counted(repeated['tasks'], 'task')} with repeated trials, {repeated['always']:,} "
        f"always succeed, {repeated['sometimes']:,} sometimes and {repeated['never']:,} never."
    )
    if rows[0]["tasks"] != rows[-1]["tasks"]:
        paragraph(
            f"pass^1 rests on {counted(rows[0]['tasks'], 'task')}, "
            f"pass^{rows[-1]['k']} on {rows[-1]['tasks']:,}."
        )
    if never := [row["task"] for row in report["tasks"] if row["succeeds"] == "never"]:
        paragraph(f"Tasks that never do: {listed([shorten(task, 40) for task in never], _TOP)}.")
    if len({row.get("version") for row in report["groups"]}) > 1:
        paragraph("Trials of several versions are pooled here: choose one with --version.")


def _compounding(report: Report) -> None:
    law = report["compounding"]
    heading("Compounding")
    if law["predicted"] is not None:
        paragraph(
            f"{percent(law['step_success'])} of steps succeed, and a run has "
            f"{law['mean_steps']:.1f} on average. Lusser's law predicts "
            f"{percent(law['predicted'])} completion; "
            f"{percent(law['completion_rate'])} was observed."
        )
    if law["tool_selection_accuracy"] is not None:
        paragraph(f"Tool-selection accuracy: {percent(law['tool_selection_accuracy'])}.")
    paragraph(
        f"For {law['target'] * 100:g}% over {counted(law['target_steps'], 'step')}, each must "
        f"succeed {law['step_success_needed']:.2%} of the time."
    )
    if len(report["lengths"]) > 1:
        say()
        print_figures([_band(rows) for rows in _bands(report["lengths"])])


def _bands(lengths: list[Report]) -> list[list[Report]]:
    """Neighbouring lengths together, so that the table stays short."""
    if len(lengths) <= _LENGTH_ROWS:
        return [[row] for row in lengths]
    enough = sum(row["finished"] for row in lengths) / _LENGTH_ROWS
    bands: list[list[Report]] = [[]]
    for row in lengths:
        if sum(each["finished"] for each in bands[-1]) >= enough:
            bands.append([])
        bands[-1].append(row)
    return bands


def _band(rows: list[Report]) -> Report:
    first, last = rows[0]["steps"], rows[-1]["steps"]
    runs = sum(row["finished"] for row in rows)
    predicted = sum(row["finished"] * (row["predicted"] or 0) for row in rows) / runs
    return {
        "steps": first if first == last else f"{first}-{last}",
        "runs": runs,
        "completed": percent(sum(row["completed"] for row in rows) / runs),
        "predicted": percent(None if rows[0]["predicted"] is None else predicted),
    }


def _calls(report: Report) -> None:
    heading("Tool calls")
    print_figures(
        [
            {"result": row["result"], "calls": row["calls"], "share": percent(row["share"])}
            | {"failed": row["failed"]}
            for row in report["calls"]
        ]
    )
    say()
    repairs = report["repairs"]
    paragraph(
        f"First-try success: {percent(repairs['first_try_success'])}. "
        f"After repair: {percent(repairs['success_after_repair'])}."
    )


def _tools(report: Report) -> None:
    heading("Tools, by failures")
    rows = [
        {
            "tool": shorten(row["tool"], 40),
            "calls": row["calls"],
            "failed": row["failed"],
            "rate": percent(row["failure_rate"]),
            "p50": duration(row["p50_ms"]),
            "p95": duration(row["p95_ms"]),
            "usually wrong": row["wrong_argument"] and shorten(row["wrong_argument"], 30),
        }
        for row in report["tools"]
    ]
    print_figures(rows, left=["usually wrong"])
    if report["errors"]:
        heading("Commonest errors")
    rows = [
        {
            "tool": shorten(row["tool"], 40),
            "calls": row["calls"],
            "error": shorten(row["shape"] or row["failure"], 120),
        }
        for row in report["errors"][:_TOP]
    ]
    print_figures(rows, left=["error"])


def _models(report: Report) -> None:
    if not report["models"]:
        return
    heading("Model calls")
    print_figures(
        [
            {
                "model": shorten(row["model"], 40) or "(not named)",
                "calls": row["calls"],
                "failed": row["failed"],
                "cut off": row["cut_off"],
                "tokens in": row["input_tokens"],
                "tokens out": row["output_tokens"],
                "cost": dollars(row["cost_usd"]),
            }
            for row in report["models"]
        ]
    )


def _failed_runs(report: Report) -> None:
    heading("First failed step of failed runs")
    rows = [
        {
            "tool": shorten(row["tool"], 40) if row["median_step"] else "(no step failed)",
            "failure": row["failure"] or "",
            "runs": row["runs"],
            "share": percent(row["share"]),
            "example": brief(row["example_runs"][0]),
        }
        for row in report["first_failures"][:_TOP]
    ]
    print_figures(rows, left=["failure", "example"])
    heading("Waste")
    print_figures(
        [
            {
                "runs that are": row["kind"],
                "runs": row["runs"],
                "calls": row["calls"],
                "tokens in": row["input_tokens"] or None,
                "tokens out": row["output_tokens"] or None,
                "cost": dollars(row["cost_usd"] or None),
            }
            for row in report["waste"]
        ]
    )
    if report["cost_per_completed_usd"] is not None:
        unpriced = report["waste"][-1]["unpriced_runs"]
        aside = f", leaving out {counted(unpriced, 'run')} of unknown cost" if unpriced else ""
        say()
        paragraph(f"Cost per completed task: {dollars(report['cost_per_completed_usd'])}{aside}.")


def _paths(report: Report) -> None:
    if report["paths"]:
        heading("Against the expected tools")
    rows = [
        {
            "finding": total["finding"],
            "runs": total["runs"],
            "failed": total["failed_runs"],
            "most often": next(
                (
                    f"{shorten(row['tool'], 40)} ({row['runs']:,})"
                    for row in report["paths"]
                    if row["finding"] == total["finding"] and row["tool"]
                ),
                None,
            ),
        }
        for total in report["paths"]
        if total["tool"] is None
    ]
    print_figures(rows, left=["most often"])


def _flags(report: Report) -> None:
    heading("Are the flags worth reading?")
    if not report["verified"]:
        paragraph("No run is verified, so there is no telling. Give some a `lusser verdict`.")
        return
    paragraph(f"{percent(report['flags'][0]['base_rate'])} of all verified runs failed.")
    say()
    rows = [
        {
            "flag": row["flag"],
            "runs": row["runs"],
            "failed": row["failed"],
            "precision": percent(row["precision"]),
            "recall": percent(row["recall"]),
            "reading": row["reading"],
        }
        for row in report["flags"]
    ]
    print_figures(rows, left=["reading"])


def _confidence(report: Report, review_load: float) -> None:
    heading("Confidence")
    print_figures(
        [
            {
                "confidence": f"{row['confidence_from']:.1f} to {row['confidence_to']:.1f}",
                "steps": row["steps"],
                "claimed": percent(row["mean_confidence"]),
                "right": percent(row["right_share"]),
                "95% interval": interval(row["low"], row["high"]),
            }
            for row in report["calibration"]
        ]
    )
    say()
    several_sources = len(report["confidence"]) > 3
    for row in report["confidence"] if several_sources else report["confidence"][:2]:
        paragraph(ranking(row))
    if advice := threshold_advice(report["confidence"][0], review_load):
        paragraph(advice)
