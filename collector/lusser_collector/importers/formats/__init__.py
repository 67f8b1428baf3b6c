"""The formats that can be imported. To add one, write its file and list it here.

A format defines `FORMAT = Format(recognises, read)`. Both functions get one record at a time,
already decompressed, decoded and parsed from JSON, CSV or Parquet. Raise `BadInput` for a bad
record, and the importer adds its place and goes on. Copy the file for your kind of record:

- A span: `zipkin.py`.
- A trace: `jaeger.py`. Name its list of spans in `long_lists`, so that it streams.
- A conversation: `tau_bench.py`.
- A platform's span or score: `langsmith.py`.
- A line of a program's log: `gemini_cli.py`.
- One row of a run: `step_log.py`.

`scripts/make_export_samples.py` has the tools themselves write the tests' samples.
"""

from lusser_collector.importers.formats import (
    atif,
    claude_code,
    codex,
    gemini_cli,
    inspect_log,
    jaeger,
    langfuse,
    langsmith,
    messages,
    mlflow,
    otlp,
    otlp_protobuf,
    parquet,
    phoenix,
    sdk_span,
    span_table,
    step_log,
    tau2_bench,
    tau_bench,
    zipkin,
)
from lusser_collector.importers.items import BinaryFormat

# For a JSON object or a row of a table, the first that recognises it reads it.
FORMATS = (
    otlp.FORMAT,
    jaeger.FORMAT,
    langfuse.FORMAT,
    langsmith.FORMAT,
    mlflow.FORMAT,
    phoenix.FORMAT,
    sdk_span.FORMAT,
    zipkin.FORMAT,
    span_table.FORMAT,
    tau_bench.FORMAT,
    tau2_bench.FORMAT,
    inspect_log.FORMAT,
    atif.FORMAT,
    claude_code.FORMAT,
    codex.FORMAT,
    gemini_cli.FORMAT,
    messages.FORMAT,
    step_log.FORMAT,
)
BINARY_FORMATS: tuple[BinaryFormat, ...] = (
    parquet.read,
    inspect_log.read_archive,
    otlp_protobuf.read,
)
