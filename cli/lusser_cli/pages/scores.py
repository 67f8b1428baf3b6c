"""Scores, in `lusser report`, `compare`, `show` and `evaluate`."""

from collections.abc import Sequence

from lusser_cli.output import heading, paragraph, print_figures, say
from lusser_collector.analysis.words import (
    listed,
    score_change,
    score_interval,
    score_mean,
    score_value,
    shorten,
)
from lusser_collector.common.rendering import Row


def print_scores(summary: Sequence[Row], agreement: Sequence[Row]) -> None:
    if not summary:
        return
    heading("Scores")
    print_figures(
        [
            {
                "name": shorten(row["name"], 40),
                "runs": row["runs"],
                "mean": score_mean(row["mean"], row["kind"]),
                "95% interval": score_interval(row),
                "errors": row["errors"] or None,
                "labels": listed([f"{it['label']} {it['runs']:,}" for it in row["labels"]], 4),
            }
            for row in summary
        ],
        left=["labels"],
    )
    if tested := [row for row in agreement if row["runs"]]:
        say()
    for row in tested:
        paragraph(f"{shorten(row['name'], 40)}: {row['reading']}")
    if untested := [shorten(row["name"], 40) for row in agreement if not row["runs"]]:
        paragraph(
            f"Not yet checked against people's verdicts: {listed(untested)}. To check a score, "
            "judge some runs that have it with `lusser verdict`."
        )


def print_score_changes(changes: Sequence[Row], base: str, candidate: str) -> None:
    if not changes:
        return
    heading("Scores")
    print_figures(
        [
            {
                "name": shorten(" = ".join(filter(None, (row["name"], row["label"]))), 40),
                f"{base} ": score_mean(row["base_mean"], row["kind"]),
                f"{candidate}  ": score_mean(row["candidate_mean"], row["kind"]),
                "change (95% interval)": score_change(row),
                "result": row["result"],
            }
            for row in changes
        ],
        left=["result"],
    )


def print_scores_of_run(scores: Sequence[Row]) -> None:
    if latest := [row for row in scores if row["latest"]]:
        heading("Scores")
    for row in latest:
        of_step = f" (step {row['step']})" if row["step"] else ""
        comment = f": {shorten(row['comment'], 300)}" if row["comment"] else ""
        by = row["scored_by"] or f"a {row['source']}"
        paragraph(f"{row['name']}{of_step} = {score_value(row)}, by {by}{comment}")
