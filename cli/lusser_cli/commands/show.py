from typing import Annotated

import typer

from lusser_cli.options import Format
from lusser_cli.output import print_json, print_table
from lusser_cli.pages.runs import print_run, run_document
from lusser_collector import History
from lusser_collector.analysis.hints import brief_steps


def command(
    run: Annotated[str, typer.Argument(help="A run's id, the start of one, or a trace's id.")],
    full: Annotated[
        bool, typer.Option("--full", help="Give whole prompts, tools, results and documents.")
    ] = False,
    format: Format = "table",
) -> None:
    """Show one run: its outcome, its steps, and the conversation between them."""
    history = History()
    found = history.run(run)
    run_id = found["run_id"][0].as_py()
    parts = {
        "steps": brief_steps(history, run_id),
        "timeline": history.timeline(run_id, full=full and format != "csv"),
        "verdicts": history.verdicts(run_id),
        "good_run": history.good_run(run_id),
    }
    if format == "csv":
        print_table(parts["steps"], format)
    elif format == "json":
        print_json(run_document(found, parts))
    else:
        print_run(run_document(found, parts), full=full)
