"""OTLP as specified, the same over every transport."""

import gzip
import itertools
import json
import zlib
from base64 import b64encode

import pytest
from google.protobuf.json_format import MessageToJson
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from lusser_collector.common import zstd
from tests.collector.server.harness import as_otlp_json
from tests.collector.store.traces import LEARNED, agent, chat, message, span, tool, trace_id

PROTOBUF = {"Content-Type": "application/x-protobuf"}


def rows(collector, table, trace, columns="*"):
    sql = f"select {columns} from {table} where trace_id = ? order by all"
    return collector.rows(sql, [trace_id(trace)])


def stored(collector, trace):
    return [int(row["span_id"], 16) for row in rows(collector, "spans", trace, "span_id")]


def test_success_means_that_the_run_can_be_queried(collector, transport, trace):
    answer = collector.send(
        transport, message(agent(1, None, 0, trace=trace), tool(2, 1, 1, trace=trace))
    )

    assert answer.status == 200
    assert not answer.response.HasField("partial_success")
    assert rows(collector, "runs", trace, "agent, outcome, total_steps") == [
        {"agent": "support", "outcome": "completed", "total_steps": 1}
    ]


def test_an_empty_request_succeeds(collector, transport):
    assert collector.send(transport, ExportTraceServiceRequest()).status == 200
    assert collector.send(transport, b"").status == 200


def test_upper_case_ids_in_json_are_the_same_span(collector, transport, trace):
    batch = message(span(0xABCD, None, 0, trace=trace))
    shouted = as_otlp_json(batch)
    for id in (trace_id(trace), f"{0xABCD:016x}"):
        shouted = shouted.replace(id.encode(), id.upper().encode())

    assert collector.send("json", shouted).status == 200
    assert collector.send(transport, batch).status == 200
    assert stored(collector, trace) == [0xABCD]


def test_ids_in_base64_are_decoded(collector, trace):
    body = MessageToJson(message(span(1, None, 0, trace=trace))).encode()
    assert b64encode(trace.to_bytes(16)) in body

    assert collector.send("json", body).status == 200
    assert stored(collector, trace) == [1]


@pytest.mark.parametrize("odd", [rb'"half \ud83d"', b'"\xff"', b'"a\tb"', b"NaN"])
def test_one_value_that_strict_json_forbids_does_not_cost_its_batch(collector, trace, odd):
    batch = message(
        span(1, None, 0, more={"text": "odd"}, trace=trace), span(2, None, 1, trace=trace)
    )

    assert collector.send("json", as_otlp_json(batch).replace(b'"odd"', odd)).status == 200
    assert stored(collector, trace) == [1, 2]


def test_json_of_another_shape_is_told_that_nothing_was_kept(collector):
    answer = collector.send("json", json.dumps({"spans": [{"name": "search"}] * 5}).encode())

    assert "resourceSpans" in answer.response.partial_success.error_message


def test_ids_left_as_base64_text_are_refused_with_the_reason(collector, transport, trace):
    batch = message(span(1, None, 0))
    batch.resource_spans[0].scope_spans[0].spans[0].trace_id = b64encode(trace.to_bytes(16))

    answer = collector.send(transport, batch)

    assert answer.response.partial_success.rejected_spans == 1
    assert "trace id" in answer.response.partial_success.error_message


@pytest.mark.parametrize("compression", ["gzip", "deflate"])
def test_a_compressed_body_gives_the_same_rows(collector, transport, compression, trace):
    text = {"text": "compressible " * 100}
    collector.send(transport, message(span(1, None, 0, more=text, trace=trace + 1)))
    batch = message(span(1, None, 0, more=text, trace=trace))

    assert collector.send(transport, batch, compression=compression).status == 200
    [plain] = rows(collector, "spans", trace + 1, "* exclude trace_id")
    assert rows(collector, "spans", trace, "* exclude trace_id") == [plain]


@pytest.mark.parametrize("encode", [as_otlp_json, ExportTraceServiceRequest.SerializeToString])
def test_a_chunked_body_needs_no_length(collector, encode, trace):
    body = gzip.compress(encode(message(span(1, None, 0, trace=trace))))
    headers = {"Content-Encoding": "gzip"} | ({} if encode is as_otlp_json else PROTOBUF)

    assert collector.http("/v1/traces", iter([body[:9], body[9:]]), headers)[0] == 200
    assert stored(collector, trace) == [1]


def test_tokens_as_decimal_text_are_numbers(collector, transport, trace):
    batch = message(chat(1, None, 0, more={"gen_ai.usage.input_tokens": 25}, trace=trace))
    assert b'{"intValue": "25"}' in as_otlp_json(batch)

    collector.send(transport, batch)

    assert rows(collector, "model_calls", trace, "input_tokens") == [{"input_tokens": 25}]


def test_nul_and_nan_are_stored_and_come_out_as_valid_json(collector, transport, trace):
    odd = tool(2, 1, 1, more={"lusser.confidence": float("nan")}, trace=trace)
    odd.name = "execute_tool a\0b"
    collector.send(
        transport, message(odd, tool(3, 1, 2, more={"lusser.confidence": 0.5}, trace=trace))
    )
    query = {"sql": "from spans where trace_id = ? order by span_id", "params": [trace_id(trace)]}

    _, body, _ = collector.http("/api/sql", json.dumps(query).encode())

    first, _ = json.loads(body, parse_constant=pytest.fail)
    assert (first["name"][:14], first["name"][-1]) == ("execute_tool a", "b")
    assert "lusser.confidence" in json.loads(first["attributes"], parse_constant=pytest.fail)
    assert rows(collector, "steps", trace, "count(*) as steps, avg(confidence) as mean") == [
        {"steps": 2, "mean": 0.5}
    ]


def test_a_repeated_span_is_stored_once(collector, transport, trace):
    a, b = span(1, None, 0, trace=trace), span(2, None, 1, trace=trace)

    answers = [collector.send(transport, message(*spans)) for spans in ([a], [a, b, b])]

    assert stored(collector, trace) == [1, 2]
    assert not any(answer.response.HasField("partial_success") for answer in answers)


def test_children_before_the_root_are_a_running_run(collector, transport, trace):
    collector.send(transport, message(tool(2, 1, 1, trace=trace)))
    assert rows(collector, "runs", trace, "outcome") == [{"outcome": "running"}]

    collector.send(transport, message(agent(1, None, 0, trace=trace)))
    assert rows(collector, "runs", trace, "outcome") == [{"outcome": "completed"}]


def test_the_summary_is_the_same_in_any_order(collector, transport, trace):
    summaries = []
    for index, order in enumerate(
        itertools.permutations([(agent, 1, None), (tool, 2, 1), (chat, 3, 1)])
    ):
        own = trace + index
        for make, number, parent in order:
            collector.send(transport, message(make(number, parent, number, trace=own)))
        columns = f"* exclude (run_id, trace_id, trace_ids, {LEARNED})"
        summaries += rows(collector, "runs", own, columns)

    assert summaries == [summaries[0]] * 6


def test_an_agent_whose_parent_never_comes_is_one_run(collector, transport, trace):
    collector.send(transport, message(agent(1, 99, 0, trace=trace), tool(2, 1, 1, trace=trace)))

    assert rows(collector, "runs", trace, "outcome, total_steps") == [
        {"outcome": "completed", "total_steps": 1}
    ]
    assert rows(collector, "spans", trace, "span_id, parent_span_id") == [
        {"span_id": f"{1:016x}", "parent_span_id": f"{99:016x}"},  # the gap is kept
        {"span_id": f"{2:016x}", "parent_span_id": f"{1:016x}"},
    ]


def test_a_parents_total_of_tokens_is_not_added_again(collector, transport, trace):
    tokens = "gen_ai.usage.input_tokens"
    spans = [agent(1, None, 0, more={tokens: 124}, trace=trace)]
    spans += [
        chat(2, 1, 1, more={tokens: 61}, trace=trace),
        chat(3, 1, 2, more={tokens: 63}, trace=trace),
    ]

    collector.send(transport, message(*spans))

    assert rows(collector, "runs", trace, "input_tokens") == [{"input_tokens": 124}]


def test_one_odd_span_does_not_cost_its_batch(collector, transport, trace):
    before = collector.counters()

    answer = collector.send(
        transport, message(span(1, None, 0, trace=trace), span(2, None, 1, trace=0))
    )

    assert (answer.status, answer.response.partial_success.rejected_spans) == (200, 1)
    assert stored(collector, trace) == [1]
    after = collector.counters()
    assert [after[name] - before[name] for name in ("spans_stored", "spans_rejected")] == [1, 1]


@pytest.mark.parametrize("signal", ["traces", "logs", "metrics"])
@pytest.mark.parametrize("body", [b"\xff not OTLP", b"[" * 100_000, b"null"], ids=len)
def test_what_is_not_otlp_is_refused_for_good(collector, transport, signal, body):
    answer = collector.send(transport, body, signal=signal)

    assert (answer.status, answer.retry_after) == (400, None)
    assert "OTLP" in answer.message


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_a_request_past_the_limit_is_refused_for_good(collector, transport, compression, trace):
    batch = message(span(1, None, 0, more={"text": "x" * 2**20}, trace=trace))

    answer = collector.send(transport, batch, compression=compression)

    assert (answer.status, answer.retry_after) == (413, None)
    assert stored(collector, trace) == []


def test_a_chunked_body_is_held_to_the_limit_too(collector):
    assert collector.http("/v1/traces", iter([bytes(2**19)] * 3), PROTOBUF)[0] == 413


def test_a_declared_length_past_the_limit_is_refused_before_the_body_is_sent(collector):
    assert collector.http("/v1/traces", b"", {"Content-Length": str(2**40)})[0] == 413


@pytest.mark.parametrize(
    ("path", "body", "headers", "status"),
    [
        ("/v1/traces", b"{}", {"Content-Type": "Application/JSON; charset=utf-8"}, 200),
        ("/v1/traces", zlib.compress(b"{}", wbits=-15), {"Content-Encoding": "deflate"}, 200),
        ("/v1/traces", b"{}", {"Content-Encoding": "gzip"}, 400),
        ("/v1/traces", gzip.compress(b"{}")[:-4], {"Content-Encoding": "gzip"}, 400),
        ("/v1/traces", zstd.compress(b"{}"), {"Content-Encoding": "zstd"}, 200),
        ("/v1/traces", zstd.compress(b"{}")[:-1], {"Content-Encoding": "zstd"}, 400),
        ("/v1/traces", b"{}", {"Content-Encoding": "zstd"}, 400),
        ("/v1/traces/", b"{}", {}, 404),
        ("/v1/traces", None, {}, 405),
        ("/v1/traces", b"{}", {"Content-Type": "text/plain"}, 415),
        ("/v1/traces", b"{}", {"Content-Encoding": "br"}, 415),
    ],
    ids=lambda value: str(value) if isinstance(value, int) else "",
)
def test_each_fault_over_http_has_its_status_and_a_message(collector, path, body, headers, status):
    answered, answer, _ = collector.http(path, body, headers)

    assert answered == status
    assert bool(json.loads(answer).get("message")) == (status != 200)
