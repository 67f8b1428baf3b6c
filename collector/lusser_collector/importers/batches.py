"""A file's content as serialised OTLP requests of bounded size."""

import io
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue

from lusser import redaction
from lusser.rules import conventions
from lusser_collector.common.records import Score
from lusser_collector.dialects import IMPORT_SCOPE
from lusser_collector.importers.items import Encoded, Problem, Spans
from lusser_collector.importers.joins import Joins
from lusser_collector.importers.reading import read_items
from lusser_collector.importers.runs import (
    ImportedRun,
    ImportedStep,
    attributes,
    digest,
    run_spans,
    score_span,
)
from lusser_collector.importers.tool_schemas import ToolSchemas
from lusser_collector.importers.value_parsing import ValueParser
from lusser_collector.otlp.from_json import parse_into
from lusser_collector.otlp.wire import FlatRequest

BATCH_BYTES = 4 * 1024 * 1024
BATCH_SPANS = 5000

_CHUNK = 100  # spans converted at once
_UNREAD_SHOWN = 10

TraceLookup = Callable[[Collection[str]], Mapping[str, str]]  # maps stored ids to trace ids


@dataclass(frozen=True)
class ImportOptions:
    agent: str | None = None
    version: str | None = None
    tools: ToolSchemas | None = None
    day_first: bool | None = None


def read_batches(
    stream: io.BufferedIOBase,
    options: ImportOptions,
    traces_of: TraceLookup = lambda run_ids: {},
    warn: Callable[[str], None] = lambda warning: None,
    *,
    path: Path | None = None,
    joins: Joins | None = None,
) -> Iterator[bytes | Problem]:
    """The requests, and the records left out. Raises NotTraces for another kind of file."""
    parser = ValueParser(day_first=options.day_first, path=path)
    runs = _RunConverter(options, traces_of, joins or Joins())
    yield from _batches(runs.as_spans(read_items(stream, parser)), options)
    if unread := sorted(parser.unread_columns):  # an unread column may say which steps failed
        warn(
            f"Not read: {', '.join(unread[:_UNREAD_SHOWN])}"
            f"{' and more' if unread[_UNREAD_SHOWN:] else ''}. If you need one, give it a step "
            "log's name, such as success, error or latency_ms, and import the file again."
        )


def joined_batches(joins: Joins, traces_of_spans: TraceLookup) -> Iterator[bytes | Problem]:
    """What is left to send after the last file."""
    traces = traces_of_spans({it.span_id or "" for it in joins.scores}) if joins.scores else {}
    placed = []
    for score in joins.scores:
        if trace_id := traces.get(score.span_id or ""):
            placed.append(replace(score, run_id=trace_id))
        else:
            reason = f"The score {score.name!r} is of span {score.span_id}, which is not stored."
            yield Problem("", f"{reason} Import the spans with their scores, or before them.")
    links = Spans("", None, {"name": IMPORT_SCOPE}, joins.spans())
    yield from _batches([links, _scores(placed)], ImportOptions())


def _scores(scores: Iterable[Score]) -> Spans:
    return Spans("", None, {"name": IMPORT_SCOPE}, map(score_span, scores))


def _batches(
    items: Iterable[Spans | Encoded | Problem], options: ImportOptions
) -> Iterator[bytes | Problem]:
    pieces: list[bytes] = []  # requests end to end are one request
    size = count = 0
    for item in items:
        for piece in [item] if isinstance(item, Problem) else _encode(item, options):
            if isinstance(piece, Problem):
                yield piece
                continue
            data, spans = piece
            if pieces and (size + len(data) > BATCH_BYTES or count + spans > BATCH_SPANS):
                yield b"".join(pieces)
                pieces, size, count = [], 0, 0
            pieces.append(data)
            size, count = size + len(data), count + spans
    if pieces:
        yield b"".join(pieces)


class _RunConverter:
    """Gives each run its ids."""

    def __init__(self, options: ImportOptions, traces_of: TraceLookup, joins: Joins) -> None:
        self._joins = joins
        self._options = options
        self._traces_of = traces_of
        self._seen: Counter[str] = Counter()
        self._named: dict[str, str] = {}  # run ids of the last batch, perhaps not yet stored
        self._named_before: dict[str, str] = {}

    def as_spans(
        self, items: Iterable[Spans | Encoded | ImportedRun | Score | Problem]
    ) -> Iterator[Spans | Encoded | Problem]:
        waiting: list[ImportedRun] = []  # so that one query looks up many run ids
        size = 0
        for item in items:
            if isinstance(item, ImportedRun):
                waiting.append(item)
                size += item.size()
            elif not isinstance(item, Score):
                yield item
            elif item.run_id:
                yield _scores([item])
            else:
                self._joins.scores.append(item)
            if size > BATCH_BYTES:
                yield from self._convert(waiting)
                waiting, size = [], 0
        yield from self._convert(waiting)

    def _convert(self, runs: list[ImportedRun]) -> Iterator[Spans | Problem]:
        stored_as = redaction.current().identifier
        names = {stored_as(run.run_id) for run in runs if run.run_id}
        self._named_before, self._named = self._named, {}
        traces_of = {**self._named_before, **(self._traces_of(names) if names else {})}
        for run in runs:
            trace_id = self._prepare(run)
            if run.may_be_copy and trace_id in self._joins:
                continue
            self._joins.add(run, trace_id)
            if run.run_id:
                # Logs of two versions both begin at "run-1", and those are two runs.
                name = stored_as(run.run_id)
                self._named[name] = traces_of.setdefault(name, trace_id)
                if traces_of[name] != trace_id:
                    run.run_id += f"-{trace_id[:8]}"
            resource = {"attributes": attributes({"service.name": run.agent})}
            yield Spans("", resource, {"name": IMPORT_SCOPE}, run_spans(run, trace_id))
            if run.scores:
                yield _scores(replace(score, run_id=trace_id) for score in run.scores)

    def _prepare(self, run: ImportedRun) -> str:
        run.agent = self._options.agent or run.agent
        run.version = self._options.version or run.version
        for step in run.events:
            if isinstance(step, ImportedStep) and self._options.tools:
                self._options.tools.check(step)
        if run.trace_id:
            return run.trace_id
        trace_id = run.fingerprint()
        if run.identity is None and not run.open_ended:  # identical runs are told apart by order
            self._seen[trace_id] += 1
            return digest(trace_id, self._seen[trace_id])
        return trace_id


def _encode(item: Spans | Encoded, options: ImportOptions) -> Iterator[tuple[bytes, int] | Problem]:
    """Requests, each with its count of spans."""
    number = 1 if isinstance(item, Encoded) else item.first
    labels = _labels(options)
    for data in [item.request] if isinstance(item, Encoded) else _serialise(item):
        try:
            [resource] = FlatRequest.FromString(data).resource_spans
        except DecodeError:
            yield Problem(item.place, "This batch is not OTLP trace protobuf. Export it again.")
            continue
        for scope in resource.scope_spans:
            good = []
            for span in scope.spans:
                if fault := _id_fault(span):
                    place = f"{item.place}, span {number}" if number else item.place
                    yield Problem(place, f"{fault}. Export the trace with its ids.")
                else:
                    if labels:
                        others = (one for one in span.attributes if not one.startswith((*labels,)))
                        span.attributes[:] = [*others, *labels.values()]
                    good.append(span)
                number = number and number + 1
            for start in range(0, len(good), _CHUNK):
                yield from _requests(resource, scope, good[start : start + _CHUNK])


def _labels(options: ImportOptions) -> dict[bytes, bytes]:
    """The encoded attributes to put on every span, keyed by the encoded attribute name."""
    given = {conventions.AGENT: options.agent, conventions.VERSION: options.version}
    return {
        KeyValue(key=key).SerializeToString(): KeyValue(
            key=key, value=AnyValue(string_value=value.encode(errors="replace").decode())
        ).SerializeToString()
        for key, value in given.items()
        if value
    }


def _serialise(item: Spans) -> Iterator[bytes]:
    resource_url, scope_url = item.schema_urls
    spans = iter(item.spans)
    while chunk := list(islice(spans, _CHUNK)):
        scope = {"scope": item.scope, "schemaUrl": scope_url, "spans": chunk}
        resource = {"resource": item.resource, "schemaUrl": resource_url, "scopeSpans": [scope]}
        request = ExportTraceServiceRequest()
        parse_into(request, {"resourceSpans": [resource]})
        yield request.SerializeToString()


def _requests(resource: Any, scope: Any, spans: list[Any]) -> Iterator[tuple[bytes, int]]:
    request = FlatRequest()
    holder = request.resource_spans.add(resource=resource.resource, schema_url=resource.schema_url)
    holder.scope_spans.add(scope=scope.scope, schema_url=scope.schema_url, spans=spans)
    data = request.SerializeToString()
    if len(data) <= BATCH_BYTES or len(spans) == 1:
        yield data, len(spans)
    else:
        del data  # so that the recursion does not hold a copy at each level
        yield from _requests(resource, scope, spans[: len(spans) // 2])
        yield from _requests(resource, scope, spans[len(spans) // 2 :])


def _id_fault(span: Any) -> str | None:
    """What is wrong with a span's ids.

    The store checks too, but cannot name the place in the file.
    """
    for name, value, size in (("trace", span.trace_id, 16), ("span", span.span_id, 8)):
        if not value:
            return f"The {name} id is empty"
        if len(value) != size or not any(value):
            return f"The {name} id is all zeros, or is not {size * 2} hex digits"
    return None if len(span.parent_span_id) in (0, 8) else "The parent's id is not 16 hex digits"
