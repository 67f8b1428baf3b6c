"""What an importer would send, in a form that is easy to compare."""

import io
import json
from dataclasses import dataclass

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from lusser_collector.importers.batches import ImportOptions, read_batches


@dataclass
class Imported:
    spans: list
    problems: list

    def named(self, prefix):
        return [span for span in self.spans if span["name"].startswith(prefix)]

    def values(self, prefix, *keys):
        return [tuple(span.get(key) for key in keys) for span in self.named(prefix)]

    @property
    def places(self):
        return [problem.place for problem in self.problems]


def read(content, **options):
    """Each span is one dict, of its attributes and its own fields."""
    if not isinstance(content, bytes):
        content = (content if isinstance(content, str) else json.dumps(content)).encode()
    imported = Imported([], [])
    for batch in read_batches(io.BytesIO(content), ImportOptions(**options)):
        if not isinstance(batch, bytes):
            imported.problems.append(batch)
            continue
        for resource in ExportTraceServiceRequest.FromString(batch).resource_spans:
            for scope in resource.scope_spans:
                imported.spans += [_plain(resource, scope, span) for span in scope.spans]
    return imported


def _plain(resource, scope, span):
    return _attributes(span) | {
        "ids": (span.trace_id.hex(), span.span_id.hex(), span.parent_span_id.hex()),
        "name": span.name,
        "kind": span.kind,
        "start": span.start_time_unix_nano,
        "ms": (span.end_time_unix_nano - span.start_time_unix_nano) / 1e6,
        "status": (span.status.code, span.status.message),
        "events": [(one.name, one.time_unix_nano, _attributes(one)) for one in span.events],
        "links": [link.span_id.hex() for link in span.links],
        "resource": _attributes(resource.resource),
        "scope": (scope.scope.name, scope.scope.version),
    }


def _attributes(holder):
    return {pair.key: _value(pair.value) for pair in holder.attributes}


def _value(value):
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [_value(item) for item in value.array_value.values]
    return kind and getattr(value, kind)
