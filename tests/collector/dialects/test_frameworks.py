"""Requests captured from real frameworks, against what their scripted model really did."""

import json
import re

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from lusser_collector.otlp.from_json import parse_into
from lusser_collector.store.reading.unread import unread
from lusser_collector.store.store import Store

CAPTURES = [
    "langchain-openinference",
    "langchain-openinference-long",
    "langchain-openinference-plus-openai",
    "langgraph-openllmetry",
    "openai-agents-openinference",
    "openai-agents-openinference-guardspan",
    "pydantic-ai",
    "smolagents-openinference",
    "strands",
    "vercel-ai-v6",
    "vercel-ai-v7",
]
KINDS = {"validation": "invalid_arguments", "exception": "tool_error", None: None}


def requests_in(folder):
    for path in sorted(folder.glob("0*")):
        if path.suffix == ".pb":
            yield ExportTraceServiceRequest.FromString(path.read_bytes())
        else:
            parse_into(request := ExportTraceServiceRequest(), json.loads(path.read_text()))
            yield request


@pytest.mark.parametrize("capture", CAPTURES)
def test_a_capture_gives_what_really_happened(capture, shared_data, home):
    folder = shared_data / "frameworks" / capture
    expected = json.loads((folder / "expected.json").read_text())
    with Store(home, "test") as store:
        for request in requests_in(folder):
            assert store.ingest([request.SerializeToString()]).rejected == 0
        runs = {run["run_id"]: run for run in store.query("from runs").to_pylist()}
        steps = store.query("from steps order by step").to_pylist()
        assert unread(store.query) == []
        everything = str([store.query(f"from {t}").to_pylist() for t in ("spans", "model_calls")])

    assert runs.keys() == {run["trace_id"] for run in expected["runs"]}
    for truth in expected["runs"]:
        run = runs[truth["trace_id"]]
        assert run["outcome"] == {"raised": "failed"}.get(truth["outcome"], truth["outcome"])
        assert run["agent"] == "order_support"
        assert run["total_model_calls"] == truth["model_calls"]
        assert run["output"] is None if truth["raised"] else truth["final_answer"] in run["output"]
        assert re.fullmatch(r"[\w ,?-]{1,100}[.?]", run["input"])  # a sentence, not an envelope
        assert run["conversation"] == (
            truth["session_id"] if truth["session_id_in_spans"] else None
        )
        if capture.endswith("long"):
            assert (run["input_tokens"], run["output_tokens"], run["cost_usd"]) == (None,) * 3
        else:
            assert run["input_tokens"] == truth["input_tokens"]
            assert run["output_tokens"] == truth["output_tokens"]
            assert run["cost_usd"] > 0
            assert ("loop" in run["flags"]) == (truth["scenario"] == "repeated_call")
        check_steps(capture, [step for step in steps if step["run_id"] == run["run_id"]], truth)
    for secret in (expected["fake_credential"], expected["fake_email"]):
        assert secret not in everything + str(runs) + str(steps)


def check_steps(capture, steps, truth):
    calls = [call for call in truth["tool_calls"] if not call.get("framework_builtin")]
    assert [step["tool"] for step in steps] == [call["name"] for call in calls]
    for step, call in zip(steps, calls, strict=True):
        allowed = [call["arguments"]]
        if capture.startswith("langchain") and len(call["arguments"]) == 1:
            allowed += call["arguments"].values()
        assert json.loads(step["arguments"]) in allowed
        assert (step["status"] == "failed") == call["failed"]
        if not capture.startswith("openai-agents"):
            assert step["failure"] == KINDS[call["failure"]]
            assert step["invalid_arguments"] == (
                ["quantity"] if call["failure"] == "validation" else None
            )


@pytest.mark.parametrize(("capture", "agent"), [("llamaindex", "shop"), ("google-adk", "adk_shop")])
def test_a_further_capture_gives_what_really_happened(capture, agent, shared_data, home):
    folder = shared_data / "frameworks-more" / capture
    expected = json.loads((folder / "expected.json").read_text())["runs"]
    with Store(home, "test") as store:
        store.ingest([request.SerializeToString() for request in requests_in(folder)])
        runs = {run["run_id"]: run for run in store.query("from runs").to_pylist()}
        steps = store.query("from steps order by step").to_pylist()
        assert unread(store.query) == []

    assert runs.keys() == {run["trace_id"] for run in expected}
    for truth in expected:
        run = runs[truth["trace_id"]]
        figures = ("outcome", "input_tokens", "output_tokens")
        assert [run[name] for name in figures] == [truth[name] for name in figures]
        assert (run["agent"], run["total_model_calls"]) == (agent, truth["model_calls"])
        own = [step for step in steps if step["run_id"] == run["run_id"]]
        assert [(step["tool"], step["status"] == "failed") for step in own] == [
            (call["tool"], call["failed"]) for call in truth["tool_calls"]
        ]
        assert (truth["scenario"] == "unknown") == (run["first_failure"] == "unknown_tool")
        if capture == "llamaindex":  # ADK recorded no content.
            arguments = [call["arguments"] for call in truth["tool_calls"]]
            assert [json.loads(step["arguments"]) for step in own] == arguments
            assert ("loop" in run["flags"]) == (truth["scenario"] == "loop")
            assert run["output"] == (None if run["reason"] else truth["framework_returned"])
