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
    name: Annotated[str | None, typer.Argument(help="What was measured.")] = None,
    value: Annotated[
        str | None, typer.Argument(help="A number, true, false or a label. Put -- before a -1.")
    ] = None,
    file: Annotated[
        Path | None, typer.Option(help="CSV or JSON with run_id, name and value, instead.")
    ] = None,
    step: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Score this step, and not the run.")
    ] = None,
    comment: Annotated[str | None, typer.Option(help="The reason.")] = None,
    by: Annotated[
        str | None, typer.Option(help="Who scored. For a person, by default your login name.")
    ] = None,
    source: Annotated[
        Literal["person", "user", "program"] | None,
        typer.Option(help="By default a person, but a program for a file."),
    ] = None,
    day_first: Annotated[
        bool | None,
        typer.Option("--day-first/--month-first", help="How to read the file's 01/02/2025."),
    ] = None,
) -> None:
    """Give a run a named number, boolean or label. It changes no outcome.

    A newer score replaces the older one of the same run, step, name and scorer. Both stay in the
    table `scores`, where `latest` marks the one that counts. Scores are exported, forwarded,
    archived, backed up and erased with their run.

    A file may also have the columns step, label, comment, source, scored_by and scored_at. A row
    without a value is skipped. One bad row or unknown run stores nothing, and is named.
    """
    from lusser_collector.importers.scores import read_value

    history, source = History(), source or ("program" if file else "person")
    by = by or (login() if source == "person" else None)
    if file and not (run or step or comment):
        stored = history.import_scores(file, source=source, scored_by=by, day_first=day_first)
        say(f"Stored {counted(stored, 'score')}.")
        return
    if file or not (run and name and value):
        raise LusserError("Give a run, a name and a value; or else --file alone.")
    if (given := read_value(value)) is None:
        raise LusserError(f"{value!r} stands for no value. Give a number, true, false or a label.")
    [found] = history.run(run).to_pylist()
    if step and step > found["total_steps"]:
        raise LusserError(f"The run has {counted(found['total_steps'], 'step')}. Name one of them.")
    run_id = found["run_id"]
    history.score(run_id, name, given, comment=comment, step=step, source=source, scored_by=by)
    say(f"{f'Step {step} of run' if step else 'Run'} {run_id} has the score {name} = {value}.")
