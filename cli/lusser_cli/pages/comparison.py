"""`lusser compare`."""

from collections.abc import Mapping, Sequence
from typing import Any

from lusser_cli.output import brief, heading, paragraph, print_figures, say
from lusser_cli.pages.scores import print_score_changes
from lusser_collector.analysis.words import (
    counted,
    dollars,
    duration,
    interval,
    listed,
    percent,
    points,
    shorten,
)

Comparison = Mapping[str, Any]

_CHANGES = 6
_TRAITS = {"tool": "tool fails", "error": "error", "task": "task mix"}


def print_comparison(row: Comparison, base: str, candidate: str) -> None:
    heading(f"{candidate} against {base}: {row['result']}")
    method = "not paired"
    if row["paired_tasks"]:
        method = f"paired over {counted(row['paired_tasks'], 'task')}"
    paragraph(
        f"Completion {points(row['difference'])} points (95% interval {points(row['low'])} to "
        f"{points(row['high'])}; {method})."
    )
    if row["result"] == "cannot tell":
        paragraph(
            f"The smallest change that these runs could show is "
            f"{row['smallest_visible_drop'] * 100:.1f} points.{_more(row)}"
        )
    if (
        row["estimated_result"]
        and min(row["base_verified_share"], row["candidate_verified_share"]) < 1
    ):
        paragraph(
            f"That counts unjudged runs as successes. By the estimates: {row['estimated_result']}, "
            f"{points(row['estimated_difference'])} points (95% interval "
            f"{points(row['estimated_low'])} to {points(row['estimated_high'])}), from "
            f"{percent(row['base_estimated_completion'])} to "
            f"{percent(row['candidate_estimated_completion'])}. Decide by this."
        )
    for warning in row["warnings"]:
        paragraph(warning, "  Warning: ")
    say()
    _sides(row, shorten(base, 30), shorten(candidate, 30))
    print_score_changes(row["scores"], shorten(base, 30), shorten(candidate, 30))
    _tasks(row)
    if row["changes"]:
        heading("What changed, as a share of runs")
        print_changes(row["changes"])


def _more(row: Comparison) -> str:
    if not row["more_runs_needed"]:
        return ""
    rounded = int(float(f"{row['more_runs_needed']:.2g}"))
    where = ", on more tasks," if row["paired_tasks"] else ""
    return f" About {counted(rounded, 'more run')}{where} would settle a change of this size."


def _sides(row: Comparison, base: str, candidate: str) -> None:
    def column(side: str) -> list[Any]:
        return [
            row[f"{side}_finished"],
            percent(row[f"{side}_completion_rate"]),
            interval(row[f"{side}_low"], row[f"{side}_high"]),
            percent(row[f"{side}_verified_share"]),
            dollars(row[f"{side}_cost_per_run_usd"]),
            dollars(row[f"{side}_cost_per_completed_usd"]),
            duration(row[f"{side}_p50_ms"]),
            duration(row[f"{side}_p95_ms"]),
        ]

    names = ["runs", "completed", "95% interval", "verified", "cost a run", "cost a completed task"]
    names += ["duration, p50", "duration, p95"]
    growth = {"cost a run": row["cost_change"], "duration, p50": row["latency_change"]}
    print_figures(
        [
            {"": name, f"{base} ": before, f"{candidate}  ": after}  # two names may shorten alike
            | {"change": "" if growth.get(name) is None else f"{growth[name]:+.0%}"}
            for name, before, after in zip(names, column("base"), column("candidate"), strict=True)
            if (before, after) != ("-", "-")
        ]
    )


def _tasks(row: Comparison) -> None:
    if not row["changed_tasks"]:
        return
    heading(f"Tasks: {row['tasks_lost']:,} lost, {row['tasks_won']:,} won")
    for word, sign in (("Lost", -1), ("Won", 1)):
        tasks = [
            f"{shorten(task['task'], 40)} ({task['base_completed']}/{task['base_finished']} to "
            f"{task['candidate_completed']}/{task['candidate_finished']})"
            for task in row["changed_tasks"]
            if task["change"] * sign > 0
        ]
        if tasks:
            paragraph(listed(tasks, 8), f"  {word + ':':6}")


def print_changes(changes: Sequence[Comparison]) -> None:
    for number, change in enumerate(changes[:_CHANGES], 1):
        paragraph(
            f"{_TRAITS.get(change['kind'], change['kind'])}: {shorten(change['name'], 140)}",
            f"  {number}. ",
        )
        chance = "" if change["beyond_chance"] else ", which may be chance"
        paragraph(
            f"{percent(change['base_share'])} to {percent(change['candidate_share'])}{chance}. "
            f"See {brief(change['example_runs'][0])}",
            "     ",
        )
