import dataclasses
import sys
from pathlib import Path
from typing import Annotated

import typer

from lusser.errors import LusserError
from lusser_cli.options import with_filter
from lusser_cli.output import say, warn
from lusser_collector import Filter, History
from lusser_collector.analysis.cases import CaseFile, case_of
from lusser_collector.analysis.hints import why_empty

_SUFFIXES = (".yaml", ".yml")


@with_filter
def command(
    filter: Filter,
    runs: Annotated[
        list[str] | None, typer.Argument(metavar="[RUN]...", help="Ids, or starts of ids.")
    ] = None,
    good: Annotated[
        str | None, typer.Option(metavar="RUN", help="Expect the effects that this run had.")
    ] = None,
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="PATH", help="A folder, a .yaml file, or - to print it."
        ),
    ] = Path("cases"),
    force: Annotated[bool, typer.Option("--force", help="Replace a file that is there.")] = False,
    outcome: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only with this outcome, such as failed.")
    ] = None,
    limit: Annotated[
        int, typer.Option(metavar="N", min=1, help="The most runs that a filter saves.")
    ] = 20,
) -> None:
    """Save runs as test cases, for `run_trials` and pytest.

    A case is a file that you can edit: a run's input, its tools' results, and the effects that are
    expected. Name the runs, or choose them with a filter.

    The effects come from the --good run, or else from a run of the same task with a verdict of
    success. Without either, the file is a draft with the run's own effects, and fails until you
    delete `draft: true`. A call counts as an effect unless its tool is read-only, so move any that
    changes nothing to `calls`. An effect's argument of eight words or more is saved as <any>.

    A case is redacted as its run was. Erasing the run does not change the file. In Python,
    `help(lusser.trials.Case)` describes the file's keys.
    """
    history = History()
    chosen = _chosen(history, runs, dataclasses.replace(filter, outcome=outcome), limit)
    is_one_file = output == Path("-") or output.suffix.lower() in _SUFFIXES
    if len(chosen) > 1 and is_one_file:
        raise LusserError(f"{output} holds one case, and there are {len(chosen)}. Give a folder.")
    for case in [case_of(history, run, good) for run in chosen]:
        path = output if is_one_file else output / case.name
        if path == Path("-"):
            sys.stdout.write(case.text)  # The file spells out every control character.
        elif _saved(case, path, force):
            say(str(path))
        elif len(chosen) > 1:
            warn(f"{path} is there already, and is left as it is.")
            continue
        else:
            raise LusserError(f"{path} is there already. To replace it, give --force.")
        for note in case.notes:
            warn(note if len(chosen) == 1 else f"{path.name}: {note}")


def _chosen(history: History, runs: list[str] | None, filter: Filter, limit: int) -> list[str]:
    if bool(runs) == (filter != Filter()):
        raise LusserError("Give either runs' ids, or a filter such as --outcome failed.")
    if runs:
        return [*dict.fromkeys(runs)]
    if not (total := history.count(filter)):
        raise LusserError(why_empty(history, filter) or "No run fits. Widen the filter.")
    if total > limit:
        warn(f"Saving {limit:,} of {total:,} runs. For more, raise --limit.")
    ids: list[str] = history.runs(filter, limit=limit)["run_id"].to_pylist()
    return ids


def _saved(case: CaseFile, path: Path, force: bool) -> bool:
    """False if the file is there, as it may have been edited."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("w" if force else "x", encoding="utf-8", newline="\n") as file:
            file.write(case.text)
    except FileExistsError:
        return False
    return True
