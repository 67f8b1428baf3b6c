from pathlib import Path
from typing import Annotated, Literal

import typer

from lusser.errors import LusserError
from lusser_cli.options import with_filter
from lusser_cli.output import warn
from lusser_collector import Filter
from lusser_collector.analysis.words import counted

FileFormat = Literal[
    "otlp-json", "otlp-protobuf", "jaeger-json", "zipkin-json", "parquet", "csv", "duckdb"
]


@with_filter
def command(
    filter: Filter,
    runs: Annotated[
        list[str] | None,
        typer.Argument(metavar="[RUN]...", help="Ids, or starts of ids. Default: every run."),
    ] = None,
    format: Annotated[
        FileFormat | None,
        typer.Option("--format", help="Default: as the file's suffix says, or else otlp-json."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="Default: standard output. .gz compresses."
        ),
    ] = None,
    to: Annotated[
        str | None,
        typer.Option("--to", metavar="URL", help="Send them to an OTLP or Zipkin endpoint."),
    ] = None,
) -> None:
    """Write runs, with their spans, verdicts and scores, to a file or another system.

    `lusser import` reads every format back but duckdb, which is a snapshot of the tables for
    DBeaver or the duckdb shell.

    Without runs or a filter, everything is exported, with the archive and with traces that are not
    runs. The suffixes .pb, .binpb, .parquet, .csv and .duckdb choose a format, and a further .gz
    compresses any but the snapshot. Jaeger's UI opens jaeger-json under JSON File. In CSV, a quote
    goes before a cell that a spreadsheet would take for a formula.

    A file is replaced only by a complete export, and never if it is in the home. A snapshot is in
    the format of DuckDB 1.0, and needs room beside it for a copy of the history. --to takes a
    target as `lusser serve --forward` does, and gives up after 10 seconds without progress.
    """
    from lusser_collector.export.exporting import export_to_endpoint, export_to_file

    if to and output:
        raise LusserError("--output and --to are two destinations. Give one.")
    if to:
        done = export_to_endpoint(runs or (), filter, format, to)
    else:
        done = export_to_file(runs or (), filter, format, None if output == Path("-") else output)
    held = f"{counted(done.spans, 'span')}, {counted(done.verdicts, 'verdict')}"
    held += f", {counted(done.scores, 'score')}" if done.scores else ""
    if done.rejected:
        raise LusserError(
            f"The endpoint rejected {done.rejected:,} of {held}, and took the rest. Its log should "
            "say why; a Lusser needs a token with the review right for a person's verdict."
        )
    warn(f"Exported {counted(done.runs, 'run')}: {held}.")
