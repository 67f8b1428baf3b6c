"""What logs keep beside a conversation, or inside a call, is read or else named."""

import json

import pytest

from lusser.rules import conventions as names
from tests.collector.importers.reading import read
from tests.collector.importers.samples import call

ASKED = {"role": "user", "content": "Refund order 7."}
DONE = {"role": "assistant", "content": "Done."}
USAGE = {"prompt_tokens": 100, "completion_tokens": 10}


def test_an_answer_that_is_stored_as_text_is_read():
    answer = {"role": "assistant", "tool_calls": [call("refund", {})]}
    response = json.dumps({"choices": [{"message": answer}], "usage": USAGE})
    spans = read({"messages": [ASKED], "response": response})

    assert spans.values("exec", names.TOOL) == [("refund",)]
    assert spans.values("chat", names.INPUT_TOKENS) == [(100,)]


def test_an_error_in_place_of_the_answer_fails_the_run():
    spans = read({"messages": [ASKED], "response": {"error": {"message": "Rate limit"}}})

    assert spans.values("invoke", names.ENDING, names.REASON) == [("failed", "Rate limit")]
    assert len(spans.named("chat")) == 1


@pytest.mark.parametrize(
    ("beside", "named"),
    [
        ({"steps": [{"toolCalls": [{"toolName": "refund"}]}]}, ['calls under "steps"']),
        ({"tool_calls": [{"name": "refund"}]}, ['calls under "tool_calls"']),
        ({"usage": USAGE}, ['token count "usage"']),
        ({"tool_calls": [], "steps": 3, "usage": {"prompt_tokens": 0}}, None),
    ],
)
def test_calls_and_tokens_beside_the_messages_are_named(beside, named):
    assert read({"messages": [ASKED, DONE]} | beside).values("invoke", names.UNREAD) == [(named,)]


def test_a_call_may_hold_its_own_result_or_error():
    calls = [
        {"id": "1", "name": "refund", "arguments": {}, "status": "error", "error": "No."},
        {"id": "2", "name": "track", "arguments": {}, "result": "Shipped."},
    ]
    spans = read([ASKED, DONE | {"tool_calls": calls}])

    found = spans.values("exec", names.RESULT, names.ERROR_TYPE)
    assert found == [("No.", "tool_error"), ("Shipped.", None)]


def test_a_result_without_an_id_goes_to_the_call_with_its_name():
    calls = [{"functionCall": {"id": name, "name": name, "args": {}}} for name in "ab"]
    replies = [
        {"functionResponse": {"name": "b", "response": {"error": "No."}}},
        {"functionResponse": {"name": "a", "response": {"output": "Yes."}}},
    ]
    spans = read([{"role": "model", "parts": calls}, {"role": "user", "parts": replies}])

    assert spans.values("exec", names.TOOL, names.ERROR_TYPE) == [("a", None), ("b", "tool_error")]


@pytest.mark.parametrize(
    ("status", "failed"),
    [(500, True), ("404", True), ("Denied", True), (False, True), (200, False), ("done", False)],
)
def test_a_step_logs_status_is_the_calls_own(status, failed):
    [step] = read({"run_id": "r", "tool": "refund", "status": status}).named("exec")
    assert (names.ERROR_TYPE in step) == failed
