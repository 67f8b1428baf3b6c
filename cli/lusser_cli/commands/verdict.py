from pathlib import Path
from typing import Annotated, Literal

import typer

from lusser.errors import LusserError
from lusser_cli.output import say
from lusser_collector import History
from lusser_collector.analysis.words import counted
from lusser_collector.client.owner import login


def command(
    run: Annotated[
        str | None, typer.Argument(help="A run's id, the start of one, or a trace's id.")
    ] = None,
    verdict: Annotated[
        Literal["success", "failure"] | None, typer.Argument(help="Whether the task got done.")
    ] = None,
    file: Annotated[
        Path | None, typer.Option(help="A CSV with the columns run_id and success, instead.")
    ] = None,
    note: Annotated[str | None, typer.Option(help="The reason.")] = None,
    by: Annotated[str | None, typer.Option(help="Who judged. By default, your login name.")] = None,
    source: Annotated[
        Literal["person", "program"], typer.Option(help="A person's verdict outranks a program's.")
    ] = "person",
    day_first: Annotated[
        bool | None,
        typer.Option("--day-first/--month-first", help="How to read the file's 01/02/2025."),
    ] = None,
) -> None:
    """Say whether a run really did its task. Every figure follows."""
    history = History()
    if not by and source == "person":
        by = login()
    if file and not (run or note):
        stored = history.import_verdicts(file, source=source, judged_by=by, day_first=day_first)
        say(f"Stored {counted(stored, 'verdict')}.")
    elif run and verdict and not file:
        run_id = history.run(run)["run_id"][0].as_py()
        history.judge(run_id, verdict == "success", source=source, judged_by=by, note=note)
        judged = history.run(run_id).to_pylist()[0]
        outranked = ", as a person's verdict stands" if judged["verdict_source"] != source else ""
        say(f"Run {run_id} now counts as {judged['outcome']}{outranked}.")
    else:
        raise LusserError("Give a run and then success or failure; or else --file alone.")
