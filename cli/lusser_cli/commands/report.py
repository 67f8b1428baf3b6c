from typing import Annotated, Any, Literal

import typer

from lusser.errors import LusserError
from lusser_cli.options import Format, with_filter
from lusser_cli.output import print_json, print_table, warn
from lusser_cli.pages.report import print_report, report_document
from lusser_collector import Filter, History
from lusser_collector.analysis.hints import why_empty

Answer = Literal[
    "completion",
    "estimate",
    "patterns",
    "consistency",
    "tasks",
    "compounding",
    "lengths",
    "calls",
    "repairs",
    "tools",
    "errors",
    "models",
    "first_failures",
    "waste",
    "paths",
    "risk_quality",
    "signals",
    "flags",
    "calibration",
    "confidence",
    "thresholds",
    "drop",
    "scores",
    "agreement",
]
_TARGET, _STEPS = 0.9, 12
_RANKED = ("patterns", "tasks", "tools", "errors", "models", "first_failures", "paths")


@with_filter
def command(
    filter: Filter,
    by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Split by agent, version, task, model, hour, day, time or an attribute. "
            "Can be repeated.",
        ),
    ] = None,
    only: Annotated[
        Answer | None, typer.Option(help="Print one table of the report, whole.")
    ] = None,
    target: Annotated[
        float, typer.Option(help="The completion rate to aim for, from 0 to 1.")
    ] = _TARGET,
    steps: Annotated[
        int, typer.Option(metavar="N", min=1, help="The run length to reach it over.")
    ] = _STEPS,
    review_load: Annotated[
        float, typer.Option(help="The share of runs that people can review, from 0 to 1.")
    ] = 0.1,
    format: Format = "table",
) -> None:
    """Say how often the task gets done, why it fails, and whether to believe the flags.

    A ranked table shows its first 10 rows, and --only prints all. Each name of --only is a method
    of `History`, whose docstring defines its columns; for scores, that is `score_summary`. Without
    --only, CSV has the completion table.

    In JSON, estimated_completion and estimated_interval are null while nothing supports them. --by
    also takes conversation, principal and environment. For a pattern's runs, give `lusser runs
    --pattern` the same filters as the report.
    """
    if by and only not in (None, "completion", "estimate", "repairs", "scores"):
        raise LusserError(
            f"--by splits estimate, completion, repairs and scores, not {only}. Use a filter."
        )
    history = History()
    if why := why_empty(history, filter):
        warn(why)
    grouping: dict[str, Any] = {"by": by} if by else {}
    aim: dict[str, Any] = {"target": target, "steps": steps}
    if only or format == "csv":
        options = {
            "completion": grouping,
            "estimate": grouping,
            "repairs": grouping,
            "scores": grouping,
            "compounding": aim,
            "confidence": {"review_load": review_load},
            **{name: {"limit": None} for name in _RANKED},
        }
        name = only or "completion"
        answer = history.score_summary if name == "scores" else getattr(history, name)
        print_table(answer(filter, **options.get(name, {})), format)
        return
    report = report_document(history.report(filter, review_load=review_load, **grouping, **aim))
    if format == "json":
        print_json(report)
    # A target can be computed without runs.
    elif report["runs"] or (target, steps) != (_TARGET, _STEPS):
        print_report(report, review_load, grouped=bool(by))
