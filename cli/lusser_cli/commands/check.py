from pathlib import Path
from typing import Annotated, Literal

import typer

from lusser.errors import LusserError
from lusser_cli.options import with_filter
from lusser_cli.output import print_json, print_table, say, warn
from lusser_collector import Filter, History
from lusser_collector.analysis import notices
from lusser_collector.analysis.score_conditions import ScoreCondition

GATE_FAILED = 1


@with_filter
def command(
    filter: Filter,
    min_runs: Annotated[
        int, typer.Option(metavar="N", min=1, help="The fewest finished runs.")
    ] = 1,
    min_completion: Annotated[
        float | None, typer.Option(help="A floor on the completion rate, from 0 to 1.")
    ] = None,
    min_estimated_completion: Annotated[
        float | None, typer.Option(help="A floor on the rate that an audit of the runs supports.")
    ] = None,
    min_verified: Annotated[
        float | None, typer.Option(help="A floor on the share of runs with a verdict.")
    ] = None,
    max_flagged: Annotated[
        float | None, typer.Option(help="A ceiling on the share of runs with a flag.")
    ] = None,
    max_cost_usd: Annotated[
        float | None, typer.Option(help="A ceiling on a run's mean cost.")
    ] = None,
    max_latency_ms: Annotated[
        float | None, typer.Option(help="A ceiling on the 95th percentile of a run's duration.")
    ] = None,
    min_score: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="A floor on a score's mean. Can be repeated."),
    ] = None,
    max_score: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="A ceiling on a score's mean. Can be repeated."),
    ] = None,
    baseline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Be no worse than these saved runs.")
    ] = None,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", help="If every gate holds, save a baseline.")
    ] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Also fail what the runs are too few to settle.")
    ] = False,
    allow_unfinished: Annotated[
        bool, typer.Option("--allow-unfinished", help="Pass even if runs are running or waiting.")
    ] = False,
    webhook: Annotated[
        str | None,
        typer.Option(metavar="URL", envvar="LUSSER_WEBHOOK", help="Post the result here, as JSON."),
    ] = None,
    post: Annotated[
        Literal["failed", "always"], typer.Option(help="Which checks the webhook is told of.")
    ] = "always",
    format: Annotated[
        Literal["markdown", "table", "json", "csv"], typer.Option(help="How to print the answer.")
    ] = "markdown",
) -> None:
    """Hold runs to floors, ceilings and a baseline. Exits 1 if a gate fails.

    Bad input exits with 2. A gate that cannot be measured fails, as when there is no estimate or no
    known cost.

    --baseline fails if one of its tasks has no finished run, or if the runs are worse. If the
    comparison cannot tell, the gate passes, and says the smallest drop that these runs could show.
    --strict fails that case too, and any floor that an interval reaches below.

    The webhook gets JSON with text (Markdown), passed and gates, and has 10 seconds to answer. If
    the check passed but the post fails, the exit status is 2.
    """
    history = History()
    table = history.check(
        filter,
        min_runs=min_runs,
        min_completion=min_completion,
        min_estimated_completion=min_estimated_completion,
        min_verified=min_verified,
        max_flagged=max_flagged,
        max_cost_usd=max_cost_usd,
        max_latency_ms=max_latency_ms,
        min_score=_limits("--min-score", min_score),
        max_score=_limits("--max-score", max_score),
        baseline=baseline,
        strict=strict,
        allow_unfinished=allow_unfinished,
    )
    gates = table.to_pylist()
    passed = notices.passed(gates)
    if format == "markdown":
        for line in notices.markdown(gates).split("\n"):
            say(line)
    elif format == "json":
        print_json({"passed": passed, "gates": gates})
    else:
        print_table(table, format)
    if save and passed:
        history.save_baseline(save, filter)
    if save:
        warn(
            f"Saved the baseline to {save}."
            if passed
            else f"{save} was not written: a gate failed."
        )
    try:
        if webhook and (post == "always" or not passed):
            notices.post(webhook, gates)
    except LusserError as error:
        if passed:
            raise
        warn(str(error))  # the failed gate is what the exit status must report
    if not passed:
        raise typer.Exit(GATE_FAILED)


def _limits(option: str, texts: list[str] | None) -> dict[str, float]:
    limits: dict[str, float] = {}
    for text in texts or ():
        name, _, value = (part.strip() for part in text.rpartition("="))
        limit = ScoreCondition(name, "=", value).number
        if not name or name[-1] in "<>" or limit is None:
            raise LusserError(
                f"{option} {text!r} is no name and number. Write it like grounded=0.8."
            )
        if limits.setdefault(name, limit) != limit:
            raise LusserError(f"{option} gives {name} two limits. Drop either.")
    return limits
