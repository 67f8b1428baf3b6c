"""Runs written as a few words each, and stored as the spans that they stand for."""

import json
import uuid
from datetime import UTC, datetime, timedelta

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from lusser.rules import conventions as names
from lusser_collector import History
from lusser_collector.client import connect

MIDNIGHT = datetime(2025, 3, 1, tzinfo=UTC)


def step(tool="look_up", failure=None, *, error=None, arguments=None, ms=10, **more):
    attributes = {
        names.OPERATION: names.EXECUTE_TOOL,
        names.TOOL: tool,
        names.ARGUMENTS: json.dumps({"id": uuid.uuid4().hex} if arguments is None else arguments),
        names.ERROR_TYPE: failure,
        names.CONFIDENCE: more.pop("confidence", None),
        names.CONFIDENCE_SOURCE: more.pop("source", None),
        names.INVALID_ARGUMENTS: more.pop("invalid", None),
    }
    assert not more
    return attributes, ms, error or failure


def model(name="small", *, tokens=(100, 10), cost=0.01, finish="stop", error=None):
    attributes = {
        names.OPERATION: names.CHAT,
        names.MODEL: name,
        names.INPUT_TOKENS: tokens[0],
        names.OUTPUT_TOKENS: tokens[1],
        names.COST: cost,
        names.FINISH_REASONS: [finish],
    }
    return attributes, 10, error


def run(success=True, *calls, id=None, minute=0, ending="completed", attributes=(), **labels):
    given = {
        names.RUN_ID: id,
        names.AGENT: labels.pop("agent", "support"),
        names.VERSION: labels.pop("version", "v1"),
        names.TASK: labels.pop("task", None),
    }
    own = {
        names.OPERATION: names.INVOKE_AGENT,
        names.SUCCESS: success,
        names.ENDING: ending,
        names.REASON: labels.pop("reason", None),
        names.INPUT: labels.pop("input", None),
        names.CONVERSATION: labels.pop("conversation", None),
        names.EXPECTED_TOOLS: labels.pop("expected", None),
        **{names.RUN_ATTRIBUTE_PREFIX + key: value for key, value in dict(attributes).items()},
    }
    assert not labels
    return given, own, calls, MIDNIGHT + timedelta(minutes=minute)


def trials(successes, **labels):
    """`{"a": "110"}` is three trials of task a, of which the last failed."""
    return [
        run(mark == "1", task=task, **labels) for task, marks in successes.items() for mark in marks
    ]


def store(runs, home=None):
    request = ExportTraceServiceRequest()
    spans = request.resource_spans.add().scope_spans.add().spans
    for labels, own, calls, began in runs:
        trace, root = uuid.uuid4().bytes, uuid.uuid4().bytes[:8]
        now = start = int(began.timestamp()) * 10**9
        for attributes, ms, error in calls:
            span = spans.add(trace_id=trace, span_id=uuid.uuid4().bytes[:8], parent_span_id=root)
            _fill(span, labels | attributes, now, now := now + ms * 10**6)
            if error:
                span.status.code, span.status.message = 2, error
        _fill(spans.add(trace_id=trace, span_id=root), labels | own, start, now + 10**6)
    with connect(home) as connection:
        assert connection.ingest([request.SerializeToString()]).stored == len(spans)
    return History(home)


def _fill(span, attributes, start, end):
    span.name = attributes[names.OPERATION]
    span.start_time_unix_nano, span.end_time_unix_nano = start, end
    for key, value in attributes.items():
        if value is not None:
            _put(span.attributes.add(key=key).value, value)


def _put(target, value):
    if isinstance(value, list):
        target.array_value.SetInParent()
        for item in value:
            _put(target.array_value.values.add(), item)
    else:
        kind = {bool: "bool", int: "int", float: "double", str: "string"}[type(value)]
        setattr(target, f"{kind}_value", value)


def one(table):
    [row] = table.to_pylist()
    return row


def rows(table, *columns):
    return [tuple(row[column] for column in columns) for row in table.to_pylist()]
