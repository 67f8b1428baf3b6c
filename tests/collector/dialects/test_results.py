"""Spans, transcripts and step logs share one rule for whether a call failed."""

import json

import pytest

from lusser.rules import conventions as names
from lusser_collector.dialects import describe
from lusser_collector.otlp.decode import decode
from tests.collector.importers.reading import read
from tests.collector.importers.samples import call
from tests.collector.store.traces import encode, expanded, tool

FAILED = [
    {"content": [{"type": "text", "text": "No such order."}], "isError": True},
    {"is_error": "true"},
    {"status": "error", "error_message": "No such invoice."},
    {"status": "FAILED", "request_id": "r1", "reason": "No."},
    {"error": "No such parcel."},
    {"jsonrpc": "2.0", "id": 1, "error": {"code": -32000, "message": "No."}},
    {"order_id": "A", "errorMessage": "No."},
    {"success": False},
    {"success": "false", "message": "No."},
    {"ok": 0},
    {"errors": [{"message": "No."}], "data": None},
    {"stdout": "", "exit_code": "2"},
    {"output": "No.", "metadata": {"exit_code": 1}},
    {"statusCode": 503},
    {"type": "error", "message": "No."},
    {"result": "Error: no."},
    {"result": {"content": [{"type": "text", "text": '{"error": "No."}'}]}},
    [{"type": "text", "text": "Error executing tool refund"}],
    "{'success': False, 'data': None}",
    '{"error": "cut sho',
    '"Error: quoted"',
    "Error",
    "  ERROR no such table",
    "error: pathspec 'a' did not match",
    "MCP error -32602: no",
    "requests.exceptions.HTTPError: 404",
    "Traceback (most recent call last):\n  File",
    "An error occurred while running the tool.",
    "<tool_use_error>No.</tool_use_error>",
    "Failed to connect",
    "Exit code 1\nNo such file",
    {"state": "error"},
    {"outcome": "failure"},
    {"status": "timeout"},
    {"status": "fail"},
    {"status": "failed", "trace_id": "abc"},
    {"Success": False},
    {"data": {"error": "No such order"}},
    {"errors": ["No."], "status": 500},
    {"errors": ["No."], "exit_code": 1},
    {"code": 404, "message": "Not Found"},
    {"result": {"success": False}, "duration_ms": 4},
    {"name": "refund", "content": {"error": "No."}},
    [{"error": "No."}],
    [{"type": "text", "text": "Error: no."}, {"type": "text", "text": "Try again."}],
    json.dumps([{"type": "text", "text": "Error: no."}], indent=2),
    "{'status': 500}",
    "{'status': 'timeout'}",
]
WORKED = [
    {"error": None, "data": 1},
    {"error": "", "errors": []},
    {"error": False},
    {"error": 0.02},
    {"error": {"code": 0, "message": ""}},
    {"isError": False, "content": [{"type": "text", "text": "Error: a line of the log"}]},
    {"success": True, "error": "the last one"},
    {"payment_id": "p1", "status": "failed"},
    {"passed": 4, "failed": 1},
    {"errors": ["E501"], "files": 3},
    {"exit_code": 0, "status": 200},
    {"job": {"error": "No."}, "name": "nightly"},
    [{"id": 1, "error": "No."}],
    {"vm_id": 7, "state": "error"},
    {"ID": "7", "status": "failed"},
    {"status": "cancelled"},
    {"error": {"code": 0, "message": "OK"}, "data": 1},
    {"error_code": "0000", "error_msg": "success"},
    {"errorCode": "200", "error": "[]"},
    {"code": 415, "city": "San Francisco"},
    {"id": 7, "result": {"error": "No."}},
    "Exit code 0",
    "Errors: 0",
    "Error rate is 0.2%",
    "No error was found",
    "models.py:3: raise ValidationError",
    "",
]


def meaning(result, more=None, **how):
    [span] = expanded(decode([encode(tool(1, None, 0, result=result, more=more, **how))]))
    return describe(span)


@pytest.mark.parametrize(("result", "failed"), [(r, r in FAILED) for r in FAILED + WORKED], ids=str)
def test_a_result_says_whether_its_call_failed(result, failed):
    text = result if isinstance(result, str) else json.dumps(result)
    asks = {"role": "assistant", "tool_calls": [call("refund", {})]}
    files = [
        [asks, {"role": "tool", "tool_call_id": "c1", "content": text}],
        [asks, {"role": "tool", "tool_call_id": "c1", "content": result, "status": "success"}],
        {"run_id": "r", "tool": "refund", "result": result},
    ]
    in_files = [names.ERROR_TYPE in read(file).named("exec")[0] for file in files]
    assert [meaning(text).fault is not None, *in_files] == [failed] * 4


@pytest.mark.parametrize(
    "more",
    [
        {"success": False},
        {"tool.success": "false"},
        {"gen_ai.tool.status": "error"},
        {"error": "No"},
    ],
)
def test_an_attribute_can_say_so(more):
    assert meaning("Sorry.", more).fault


def test_an_exception_counts_unless_the_call_went_on_to_a_result():
    events = {"exception": {"exception.type": "KeyError"}}
    assert (str(meaning(None, events=events).fault), meaning("3", events=events).fault) == (
        "KeyError",
        None,
    )


def test_the_error_is_the_results_own_message():
    errors = [str(meaning(json.dumps(FAILED[n])).fault) for n in (0, 2, 4)]
    assert errors == ["No such order.", "No such invoice.", "No such parcel."]


def test_a_stated_success_stands():
    assert not meaning("Error: no.", {names.STATUS: "ok"}).fault
    result = {
        "type": "tool_result",
        "tool_use_id": "c1",
        "content": "Error: no.",
        "is_error": False,
    }
    asks = {"role": "assistant", "tool_calls": [call("read_log", {})]}
    row = {"run_id": "r", "tool": "read_log", "result": "Error: no.", "success": True}
    for file in ([asks, {"role": "user", "content": [result]}], row):
        assert read(file).values("exec", names.ERROR_TYPE) == [(None,)]
