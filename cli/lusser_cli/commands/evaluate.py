import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, TextColumn, TimeRemainingColumn
from rich.progress import Progress as Bar

from lusser_cli.loading import load_named
from lusser_cli.options import with_filter
from lusser_cli.output import brief, paragraph, print_json, say, warn
from lusser_cli.pages.scores import print_scores
from lusser_collector import Filter, History
from lusser_collector.analysis.hints import why_empty
from lusser_collector.analysis.words import counted, dollars

if TYPE_CHECKING:
    from lusser_collector.evaluators.evaluation import Progress

FAILED, INTERRUPTED = 1, 130

_LINE_SECONDS = 10  # between lines of progress, where there is no terminal


@with_filter
def command(
    evaluator: Annotated[
        str,
        typer.Argument(metavar="MODULE:FUNCTION", help="A function of a run, or a model judge."),
    ],
    filter: Filter,
    name: Annotated[
        str | None, typer.Option(help="The name of its scores. By default, FUNCTION.")
    ] = None,
    sample: Annotated[
        float, typer.Option(help="The share of runs to score, up to 1; always the same runs.")
    ] = 1.0,
    limit: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="The most runs to score, newest first.")
    ] = None,
    max_cost_usd: Annotated[float | None, typer.Option(help="The most to spend.")] = None,
    concurrency: Annotated[int, typer.Option(metavar="N", help="The most calls at once.")] = 4,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="A call that takes longer is an error.")
    ] = 300.0,
    follow: Annotated[
        bool, typer.Option("--follow", help="Go on to score new runs, until you stop it.")
    ] = False,
    again: Annotated[
        bool, typer.Option("--again", help="Also score the runs that it has scored before.")
    ] = False,
    format: Annotated[
        Literal["table", "json"], typer.Option(help="How to print the answer.")
    ] = "table",
) -> int:
    """Score stored runs with a Python function or a model judge.

    The function takes a run, and returns a number, a boolean, a label, a pair of value and comment,
    or None to skip the run. In Python, help(History.evaluate) gives the other forms. If the
    function makes runs of its own, choose the runs to score with --agent.

    You can stop the command at any time. It then waits up to five seconds for the calls under way.
    The next command goes on from there, and tries the errors again. Without --follow, it gives up
    after 50 errors in a row. With --follow, it waits for a collector that is down. It exits 1 if it
    gave only errors, or had to give up.

    Under --max-cost-usd, each call is expected to cost as much as the most expensive one so far, so
    the first call always runs. The command stops if the cost is unknown.
    """
    from lusser_collector.evaluators.evaluation import Evaluation, Options

    options = Options(sample, limit, concurrency, timeout, max_cost_usd, again, follow)
    history, status = History(), 0
    with redirect_stdout(sys.stderr):  # What the evaluator prints must not spoil the answer.
        function = load_named(evaluator)
        name = name or evaluator.rpartition(":")[2]
        evaluation = Evaluation(history, function, name, filter, options)
        if not follow and (why := why_empty(history, filter)):
            warn(why)
        try:
            with _stopped_by_sigterm(), _showing_progress() as report:
                evaluation.run(report)
        except KeyboardInterrupt:
            status = 0 if follow else INTERRUPTED
            evaluation.progress.stopped = None if follow else "It was interrupted."
    _summarise(history, filter, progress := evaluation.progress, format)
    has_only_errors = 0 < progress.errors == progress.done and not progress.earlier
    return status or FAILED * (progress.has_failed or has_only_errors)


@contextmanager
def _stopped_by_sigterm() -> Iterator[None]:
    """As by Ctrl-C, so that the scores that were paid for are stored."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


@contextmanager
def _showing_progress() -> Iterator[Callable[["Progress"], None]]:
    columns = BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}")
    console = Console(stderr=True, soft_wrap=True)
    bar = Bar(
        *columns,
        TimeRemainingColumn(),
        console=console,
        transient=True,
        disable=not sys.stderr.isatty(),
    )
    task, said_at, said_done, errors_said = bar.add_task("", total=None), time.monotonic(), 0, 0

    def report(progress: "Progress") -> None:
        nonlocal said_at, said_done, errors_said
        for each in progress.first_errors[errors_said:]:
            warn(f"Run {brief(each['run_id'])}: {each['error']}")
            errors_said += 1
        total = progress.done + progress.left
        bar.update(task, completed=progress.done, total=total, description=_counts(progress))
        if bar.disable and progress.done > said_done and time.monotonic() > said_at + _LINE_SECONDS:
            warn(f"{progress.done:,} of {counted(total, 'run')}: {_counts(progress)}.")
            said_at, said_done = time.monotonic(), progress.done

    with bar:
        yield report


def _counts(progress: "Progress") -> str:
    parts = [f"{progress.scored:,} scored"]
    parts += [f"{progress.skipped:,} skipped"] * bool(progress.skipped)
    parts += [counted(progress.errors, "error")]
    return ", ".join(parts + [f"{dollars(progress.cost_usd)} spent"] * bool(progress.cost_usd))


def _summarise(history: History, filter: Filter, progress: "Progress", format: str) -> None:
    given = history.sql(
        "select distinct name from scores where scored_by = ?", [progress.evaluator]
    )
    names = {progress.evaluator, *given["name"].to_pylist()}
    scores, agreement = (
        [row for row in table.to_pylist() if row["name"] in names]
        for table in (history.score_summary(filter), history.agreement(filter))
    )
    if format == "json":
        print_json(progress.table().to_pylist()[0] | {"scores": scores, "agreement": agreement})
        return
    say(
        f"Evaluated {counted(progress.done, 'run')} with {progress.evaluator}: {_counts(progress)}."
    )
    if progress.earlier:
        paragraph(
            f"It had evaluated {counted(progress.earlier, 'run')} before; --again redoes those."
        )
    if progress.errors:
        paragraph("An error is not a low score. The next `lusser evaluate` tries those runs again.")
    if progress.stopped:
        paragraph(f"{progress.stopped} Left to score: {counted(progress.left, 'run')}.")
    print_scores(scores, agreement)
