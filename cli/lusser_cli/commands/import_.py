import sys
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TimeElapsedColumn

from lusser_cli.main import BAD_INPUT
from lusser_cli.output import say, warn
from lusser_collector import History
from lusser_collector.analysis.words import counted, listed
from lusser_collector.errors import BadInput, Denied
from lusser_collector.importers.batches import ImportOptions
from lusser_collector.importers.importing import ImportResult, Source, find_sources, import_sources
from lusser_collector.importers.tool_schemas import ToolSchemas

_PROBLEMS_SHOWN = 100
_SKIPPED_SHOWN = 5


def command(
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="FILE", help="Files or folders; - is standard input."),
    ] = None,
    agent: Annotated[
        str | None, typer.Option(help="The agent's name, in place of what the files say.")
    ] = None,
    version: Annotated[
        str | None, typer.Option(help="The agent's version, in place of what the files say.")
    ] = None,
    tools: Annotated[
        Path | None,
        typer.Option(help="Check calls against these OpenAI, Anthropic or MCP tool definitions."),
    ] = None,
    day_first: Annotated[
        bool | None,
        typer.Option("--day-first/--month-first", help="How to read a date such as 01/02/2025."),
    ] = None,
) -> int:
    """Add traces, transcripts and step logs to the history.

    The format is told from the content: OTLP, Jaeger, Tempo, Zipkin, OpenTelemetry's console
    exporter, Langfuse, LangSmith, MLflow, Phoenix, Inspect, ATIF, Claude Code, Codex, Gemini CLI,
    tau-bench, tau2-bench, chat messages, a step log, or what `lusser export` wrote. In a folder,
    hidden files and files of other kinds are skipped. A bad record is named, the rest are kept, and
    the exit status is 2. Import a platform's scores with its spans, or after them.

    Importing a file again changes nothing, even renamed or compressed. But a transcript or step log
    under another --agent or --version makes new runs. Give --tools the first time. It checks
    transcripts and step logs, and not traces: a call can then fail as unknown_tool or
    invalid_arguments, even if the tool let it pass.

    In a table, an empty cell, n/a, null, NaN or - is no value. The file's other values decide what
    1,234 means, or else its row is refused. 1.234 has a decimal point, and 01.02.2025 has the day
    first, unless other values show otherwise. A time may be Unix time or a spreadsheet's day
    number. A zone's name alone, such as CST, is refused. Times that count from a start, such as 0
    and 12, are read as seconds in 1970.
    """
    if not files and sys.stdin.isatty():
        raise BadInput("Nothing to import. Name a file or a folder, or pipe one in.")
    sources = find_sources(files or [Path("-")])
    options = ImportOptions(agent, version, ToolSchemas(tools) if tools else None, day_first)
    result = _import(sources, options)
    if not result.files and not result.problems:
        raise BadInput("Found no trace, transcript or step log there. Check the folder's path.")
    _summarise(result)
    return BAD_INPUT if result.problems else 0


def _import(sources: list[Source], options: ImportOptions) -> ImportResult:
    shown = count()
    sizes = [source.size for source in sources]
    bar = Progress(
        BarColumn(),
        DownloadColumn(),
        TextColumn("{task.fields[spans]:,} spans"),
        TimeElapsedColumn(),
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        disable=not sys.stderr.isatty(),
    )
    task = bar.add_task("", total=None if None in sizes else sum(filter(None, sizes)) + 1, spans=0)

    def report(line: str) -> None:
        if next(shown) < _PROBLEMS_SHOWN:
            warn(line)

    def progress(result: ImportResult) -> None:
        bar.update(task, completed=result.bytes_read, spans=result.stored + result.repeated)

    with bar:
        return import_sources(sources, options, report, progress)


def _summarise(result: ImportResult) -> None:
    for warning in sorted(result.warnings):
        warn(warning)
    if result.skipped:
        names = listed([path.name for path in result.skipped], _SKIPPED_SHOWN)
        say(f"Skipped {counted(len(result.skipped), 'file')} of other kinds: {names}")
    if result.problems and not (
        result.stored or result.repeated or result.problems > _PROBLEMS_SHOWN
    ):
        return
    line = f"Imported {counted(result.stored, 'span')} from {counted(result.files, 'file')}"
    if result.replaced:
        line += f"; {result.replaced:,} changed and updated"
    if same := result.repeated - result.replaced - result.outranked:
        line += f"; {same:,} already there"
    if result.problems:
        line += f"; {counted(result.problems, 'bad record')} left out"
    say(line + ".")
    if result.outranked:
        say(
            f"Not updated: {counted(result.outranked, 'changed span')}, because of two copies the "
            "fuller is kept. To replace a run, remove it with `lusser prune --run ID` first."
        )
    if result.unread:
        warn(f"Not understood: {result.unread}")
    with suppress(Denied):  # a token may have only the right to send
        say(f"The history now has {counted(History().count(), 'run')}. See `lusser report`.")
