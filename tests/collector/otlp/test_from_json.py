import base64
import math

import pytest
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue

from lusser_collector.errors import BadInput
from lusser_collector.otlp.from_json import TOO_DEEP, parse_into

TRACE = bytes(range(240, 256))


def parse(*spans):
    request = ExportTraceServiceRequest()
    parse_into(request, {"resourceSpans": [{"scopeSpans": [{"spans": list(spans)}]}]})
    stored = ExportTraceServiceRequest.FromString(request.SerializeToString())
    return stored.resource_spans[0].scope_spans[0].spans


def value_of(value):
    return parse({"attributes": [{"key": "k", "value": value}]})[0].attributes[0].value


def test_agrees_with_the_stock_parser_on_every_field():
    values = [
        {"stringValue": ""},
        {"boolValue": False},
        {"intValue": "-25"},
        {"doubleValue": 0.0},
        {"bytesValue": "AAE="},
        {"arrayValue": {}},
        {"kvlistValue": {"values": [{"key": "a", "value": {"arrayValue": {"values": [{}]}}}]}},
    ]
    common = {
        "attributes": [{"key": str(key), "value": value} for key, value in enumerate(values)],
        "droppedAttributesCount": 1,
    }
    ids = {"traceId": base64.b64encode(TRACE).decode(), "spanId": "AQIDBAUGBwg=", "flags": 256}
    span = {
        **common,
        **ids,
        "parentSpanId": "CAcGBQQDAgE=",
        "traceState": "a=b",
        "name": "né",
        "kind": "SPAN_KIND_CLIENT",
        "startTimeUnixNano": "1750000000000000001",
        "endTimeUnixNano": 1750000000000000003,
        "events": [{**common, "name": "e", "timeUnixNano": "5"}],
        "links": [{**common, **ids}],
        "droppedEventsCount": 2,
        "droppedLinksCount": 3,
        "status": {"code": 2, "message": "no"},
    }
    scope = {"scope": {**common, "name": "s", "version": "1"}, "spans": [span], "schemaUrl": "u"}
    document = {"resourceSpans": [{"resource": common, "scopeSpans": [scope], "schemaUrl": "v"}]}
    ours = ExportTraceServiceRequest()
    parse_into(ours, document)
    assert ours == ParseDict(document, ExportTraceServiceRequest())


@pytest.mark.parametrize(
    "spelling",
    [TRACE.hex(), TRACE.hex().upper(), base64.b64encode(TRACE), base64.urlsafe_b64encode(TRACE)],
)
def test_ids_in_hex_or_base64(spelling):
    text = spelling if isinstance(spelling, str) else spelling.decode()
    assert parse({"traceId": text})[0].trace_id == TRACE


@pytest.mark.parametrize("bad", ["a" * 22, "a" * 31, "g" * 32, "é" * 22 + "==", "AAAA====", 7, []])
def test_an_unusable_id_is_never_made_to_look_usable(bad):
    [span] = parse({"traceId": bad, "parentSpanId": bad})
    assert len(span.trace_id) != 16
    assert len(span.parent_span_id) not in (0, 8)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"intValue": "25"}, AnyValue(int_value=25)),
        ({"intValue": 25.0}, AnyValue(int_value=25)),
        ({"intValue": 2.5}, AnyValue(double_value=2.5)),
        ({"intValue": str(2**63)}, AnyValue(string_value=str(2**63))),
        ({"doubleValue": "-Infinity"}, AnyValue(double_value=-math.inf)),
        ({"boolValue": "false"}, AnyValue(bool_value=False)),
        ({"stringValue": "a\ud83d"}, AnyValue(string_value="a\ufffd")),
        ({"futureValue": 1}, AnyValue()),
        (None, AnyValue()),
        ("bare", AnyValue(string_value="bare")),
    ],
)
def test_values(given, expected):
    assert value_of(given) == expected


def test_nan():
    assert math.isnan(value_of({"doubleValue": "NaN"}).double_value)


def test_deep_nesting_is_cut_where_protobuf_can_still_parse_it():
    value = {"stringValue": "core"}
    for _ in range(5000):
        value = {"kvlistValue": {"values": [{"key": "k", "value": value}]}}
    assert TOO_DEEP in str(value_of(value))


def test_one_odd_span_does_not_cost_the_others():
    odd = {"name": {}, "kind": 99, "startTimeUnixNano": -1, "status": 4, "events": "x", "new": 1}
    assert [span.name for span in parse(odd, None, {"name": "good"})] == ["", "", "good"]


def test_logs():
    record = {"traceId": TRACE.hex(), "eventName": "judged", "severityNumber": 9}
    request = ExportLogsServiceRequest()
    parse_into(request, {"resourceLogs": [{"scopeLogs": [{"logRecords": [record]}]}]})
    [parsed] = request.resource_logs[0].scope_logs[0].log_records
    assert (parsed.trace_id, parsed.event_name, parsed.severity_number) == (TRACE, "judged", 9)


@pytest.mark.parametrize("document", [[], "text", {"resourceSpans": "text"}])
def test_an_unusable_document_is_refused(document):
    with pytest.raises(BadInput):
        parse_into(ExportTraceServiceRequest(), document)
