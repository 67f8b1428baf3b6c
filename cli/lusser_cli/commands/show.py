from collections.abc import Sequence
from typing import Annotated

import typer

from lusser.errors import LusserError
from lusser_cli.options import Format
from lusser_cli.output import print_json, print_rows, print_table
from lusser_cli.pages.conversation import print_conversation
from lusser_cli.pages.runs import print_run, run_document
from lusser_collector import History
from lusser_collector.analysis import conversations
from lusser_collector.analysis.decisions import decisions
from lusser_collector.analysis.hints import brief_steps
from lusser_collector.client import connect
from lusser_collector.client.approvals import approvals_of
from lusser_collector.common.rendering import Row

_OF_A_TURN = ("turn", "run_id", "started_at", "outcome", "input", "output")


def command(
    run: Annotated[str, typer.Argument(help="A run's id, the start of one, or a trace's id.")],
    full: Annotated[
        bool, typer.Option("--full", help="Give whole prompts, tools, results and documents.")
    ] = False,
    conversation: Annotated[
        bool,
        typer.Option(
            "--conversation",
            help="Read all turns of the run's conversation. RUN may be the conversation's id.",
        ),
    ] = False,
    format: Format = "table",
) -> None:
    """Show one run: its outcome, its steps, and the conversation between them.

    It also shows the first change in which the run differs from a completed run of the same task,
    and who decided each approval.

    With --full, each text is printed once, so a model call's prompt is what stands above it. With
    --conversation, each turn shows its first 50 steps.
    """
    history = History()
    if conversation:
        _show_conversation(history, run, full, format)
        return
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


def _show_conversation(history: History, name: str, full: bool, format: str) -> None:
    found = conversations.find(history, name)
    offsets = range(0, found.turns, conversations.PAGE)
    turns = (turn for at in offsets for turn in conversations.turns(history, found.id, at))
    if format == "json":
        print_json({"conversation": found.id, "turns": [*turns]})
    elif format == "csv":
        print_rows(_OF_A_TURN, [*turns], format)
    else:
        print_conversation(found, turns, full=full)


def _decisions(history: History, run_id: str) -> Sequence[Row] | None:
    """None if the ledger cannot be read, as with a token that has no right to review."""
    try:
        with connect() as connection:
            approvals = approvals_of(connection)
        return decisions(history, approvals, run_id)
    except LusserError:
        return None
