"""The formats that can be imported. To add one, write its file and list it here."""

from lusser_collector.importers.formats import (
    jaeger,
    messages,
    otlp,
    otlp_protobuf,
    parquet,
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
    zipkin.FORMAT,
    span_table.FORMAT,
    tau_bench.FORMAT,
    tau2_bench.FORMAT,
    messages.FORMAT,
    step_log.FORMAT,
)
BINARY_FORMATS: tuple[BinaryFormat, ...] = (parquet.read, otlp_protobuf.read)
