"""OTLP/JSON, and Tempo's downloads, which are the same under older names."""

from collections.abc import Iterator, Mapping
from typing import Any

from lusser_collector.errors import BadInput
from lusser_collector.importers.disk_list import DiskList
from lusser_collector.importers.items import Format, Item, Record, Spans, each
from lusser_collector.importers.json_values import first
from lusser_collector.importers.value_parsing import ValueParser

_RESOURCES = ("resourceSpans", "resource_spans", "batches")
_SCOPES = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans")
_OTHER_SIGNALS = ("resourceLogs", "resourceMetrics")  # a file exporter may mix them in


def _recognises(value: Mapping[str, Any]) -> bool:
    return any(key in value for key in (*_RESOURCES, *_OTHER_SIGNALS))


def _read(record: Record, parser: ValueParser) -> Iterator[Item]:
    return each(record.within("resource", _list(record.value, *_RESOURCES)), _resource)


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
