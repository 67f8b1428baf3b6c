from collections.abc import Sequence
from typing import Annotated

import typer

from lusser.errors import LusserError
from lusser_cli.options import Format
from lusser_cli.output import print_json, print_table
from lusser_cli.pages.runs import print_run, run_document
from lusser_collector import History
from lusser_collector.analysis.decisions import decisions
from lusser_collector.analysis.hints import brief_steps
from lusser_collector.client import connect
from lusser_collector.client.approvals import approvals_of
from lusser_collector.common.rendering import Row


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
        "scores": history.scores(run_id),
        "good_run": history.good_run(run_id),
    }
    if format == "csv":
        print_table(parts["steps"], format)
        return
    document = run_document(found, parts) | {"decisions": _decisions(history, run_id)}
    if format == "json":
        print_json(document)
    else:
        print_run(document, full=full)


def _decisions(history: History, run_id: str) -> Sequence[Row] | None:
    """None if the ledger cannot be read, as with a token that has no right to review."""
    try:
        with connect() as connection:
            approvals = approvals_of(connection)
        return decisions(history, approvals, run_id)
    except LusserError:
        return None
