"""OTLP/JSON, and Tempo's downloads, which are the same under older names."""

from collections.abc import Iterator, Mapping
from typing import Any

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from lusser_collector.errors import BadInput
from lusser_collector.importers.disk_list import DiskList
from lusser_collector.importers.items import Encoded, Format, Item, Part, Record, Spans, each
from lusser_collector.importers.json_values import first
from lusser_collector.importers.value_parsing import ValueParser
from lusser_collector.otlp.agent_logs import AgentLogs, has_events
from lusser_collector.otlp.from_json import parse_into

_RESOURCES = ("resourceSpans", "resource_spans", "batches")
_SCOPES = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans")
_OTHER_SIGNALS = ("resourceLogs", "resourceMetrics")  # a file exporter may mix them in


def _recognises(value: Mapping[str, Any]) -> bool:
    return any(key in value for key in (*_RESOURCES, *_OTHER_SIGNALS))


def _read(record: Record, parser: ValueParser) -> Iterator[Item]:
    yield from each(record.within("resource", _list(record.value, *_RESOURCES)), _resource)
    if "resourceLogs" in record.value:
        logs = ExportLogsServiceRequest()
        parse_into(logs, {"resourceLogs": record.value["resourceLogs"]})
        if has_events(logs):
            yield Part(_turns, "", Record(record.place, logs.SerializeToString()))


def _turns(records: list[Record], parser: ValueParser) -> Iterator[Item]:
    """Coding agents' events, which may need the prompt on an earlier line."""
    turns = AgentLogs()
    for record in records:
        request, _ = turns.convert(ExportLogsServiceRequest.FromString(record.value))
        for resource in request.resource_spans:
            yield Encoded(
                record.place, type(request)(resource_spans=[resource]).SerializeToString()
            )


def _resource(resource: Record) -> Iterator[Item]:
    def read(scope: Record) -> Iterator[Item]:
        spans = _list(scope.value, "spans")
        yield Spans(
            scope.place,
            resource.value.get("resource"),
            first(scope.value, "scope", "instrumentationLibrary"),
            spans,
            schema_urls=(resource.value.get("schemaUrl"), scope.value.get("schemaUrl")),
        )

    return each(resource.within("scope", _list(resource.value, *_SCOPES)), read)


def _list(holder: Any, *keys: str) -> list[Any] | DiskList:
    items = (first(holder, *keys) or []) if isinstance(holder, dict) else None
    if not isinstance(items, list | DiskList):
        raise BadInput(f"There is no list of {keys[0]} here. Export the trace again.")
    return items


FORMAT = Format(_recognises, _read, frozenset({*_RESOURCES, *_SCOPES, "spans"}))
