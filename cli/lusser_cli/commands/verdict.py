from pathlib import Path
from typing import Annotated, Literal

import typer

from lusser.errors import LusserError
from lusser_cli.output import say
from lusser_collector import History
from lusser_collector.analysis.verdicts import own_verdict, withdraw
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
    undo: Annotated[
        bool, typer.Option("--undo", help="Withdraw your latest verdict on the run.")
    ] = False,
    day_first: Annotated[
        bool | None,
        typer.Option("--day-first/--month-first", help="How to read the file's 01/02/2025."),
    ] = None,
) -> None:
    """Say whether a run really did its task. Every figure follows.

    A file may also have the columns source, judged_by, judged_at and note. A row with an empty
    success is skipped. If any row is bad or names an unknown run, nothing is stored.

    After --undo, the verdict that stood before yours stands again. With a token, give the token's
    name as --by. The withdrawal is exported and forwarded too, so importing an older export does
    not bring the verdict back. Only an import with another person's token does, as their verdict. A
    withdrawn verdict and its note stay in exports until the run is erased.
    """
    history = History()
    if not by and source == "person":
        by = login()
    if undo:
        if not run or verdict or file or note:
            raise LusserError("Give --undo with a run alone.")
        _undo(history, history.run(run)["run_id"][0].as_py(), by)
    elif file and not (run or note):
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


def _undo(history: History, run_id: str, by: str | None) -> None:
    if not (own := own_verdict(history, run_id, by)):
        raise LusserError(f"{by} has no verdict on run {run_id}. Name its judge with --by.")
    withdraw(history, own)
    if own_verdict(history, run_id, by) == own:  # The collector signed it with the token's name.
        raise LusserError(f"Only {by} can undo that verdict. Give a verdict of your own instead.")
    say(f"Undone. Run {run_id} now counts as {history.run(run_id)['outcome'][0].as_py()}.")
