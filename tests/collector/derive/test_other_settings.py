"""What frameworks send with content off, streaming, sub-agents or a second instrumentor."""

import json

import pytest

from lusser_collector.analysis.timeline import read_timeline
from lusser_collector.client.direct import LocalConnection
from tests.collector.store.traces import agent, chat, rows, span, tool, trace_id

KIND = "openinference.span.kind"
STEPS = "select tool, arguments, failure from steps order by step"
AGENTS = "openinference.instrumentation.openai_agents"
LANGCHAIN = "openinference.instrumentation.langchain"
SMOLAGENTS = "openinference.instrumentation.smolagents"


def calls(*requests):
    parts = [
        {"type": "tool_call", "id": id, "name": name, "arguments": arguments}
        for id, name, arguments in requests
    ]
    return {"role": "assistant", "parts": parts}


def reply(id, said):
    return {"role": "tool", "parts": [{"type": "tool_call_response", "id": id, "response": said}]}


def says(words):
    return {"role": "assistant", "content": words}


def told(heard=None, said=None):
    return {
        "gen_ai.input.messages": heard and json.dumps(heard),
        "gen_ai.output.messages": said and json.dumps([said]),
    }


def test_calls_side_by_side_are_in_the_order_that_the_model_asked(store, send):
    asked = calls(("a", "search", {"n": 1}), ("b", "pay", {}), ("c", "search", {"n": 2}))
    send(
        chat(1, 9, 0, more=told(said=asked)),
        tool(2, 9, 10, arguments='{"n": 2}'),
        tool(3, 9, 11, arguments='{"n": 1}'),
        chat(4, 9, 20, more=told([asked, reply("b", "Error: no")])),
    )
    assert rows(store, STEPS) == [
        ("search", '{"n":1}', None),
        ("pay", "{}", "tool_error"),
        ("search", '{"n":2}', None),
    ]


def test_a_sub_agent_keeps_its_own_steps_and_does_not_speak_for_the_run(store, send):
    asked = calls(("a", "billing", {}))
    inner = told([{"role": "user", "content": "Paid?"}], says("Paid."))
    send(
        agent(9, None, 0),
        chat(1, 9, 1, more=told([{"role": "user", "content": "Where?"}], asked)),
        agent(8, 9, 10, inner | {"gen_ai.agent.name": "billing"}, lasts=20),
        chat(2, 8, 11, more=told(said=calls(("b", "search", {})))),
        tool(3, 8, 15),
        chat(4, 9, 40, more=told([asked, reply("a", "Paid.")], says("Shipped."))),
    )
    assert rows(store, STEPS) == [("billing", "{}", None), ("search", "{}", None)]
    assert rows(store, "select input, output from runs") == [("Where?", "Shipped.")]


def test_with_only_inputs_recorded_the_next_request_tells_of_the_calls(store, send):
    asked = calls(("a", "search", {"n": 1}), ("b", "pay", {}))
    send(
        chat(1, 9, 0, more={"gen_ai.response.finish_reasons": ["tool-calls"]}),
        tool(2, 9, 10, arguments=None, result=None),
        chat(3, 9, 20, more=told([asked, reply("a", "ok"), reply("b", "Invalid input for tool")])),
    )
    assert rows(store, STEPS) == [("search", '{"n":1}', None), ("pay", "{}", "invalid_arguments")]


@pytest.mark.parametrize(
    ("error", "steps"),
    [
        ("Tool not found: {'tool_name': 'serch'}", [("serch", None, "unknown_tool")]),
        ("Unknown tool serch, should be one of: search.", [("serch", None, "unknown_tool")]),
        ("AgentToolCallError: Argument n", [("(not recorded)", None, "invalid_arguments")]),
        ("1 validation error for Invoice", []),
    ],
)
def test_with_content_off_a_turns_error_tells_of_a_refused_call(store, send, error, steps):
    send(span(1, 9, 0, {KIND: "CHAIN"}, lasts=9, error=error), chat(2, 1, 1))
    assert rows(store, STEPS) == steps


def test_with_content_off_a_tool_that_was_not_offered_is_unknown(store, send):
    asked, offered = calls(("a", "serch", None)), {"gen_ai.tool.definitions": [{"name": "search"}]}
    send(
        chat(1, 9, 0, more=told(said=asked) | offered),
        chat(2, 9, 9, more=told([asked, reply("a", None)])),
    )
    assert rows(store, STEPS) == [("serch", None, "unknown_tool")]


@pytest.mark.parametrize(
    ("hidden", "how"),
    [
        ("[REDACTED]", {"scope": "strands.telemetry.tracer"}),
        ("__REDACTED__", {}),
        ('{"to": "[REDACTED]"}', {}),
        ("{}", {"more": {"gcp.vertex.agent.llm_request": "{}"}}),
    ],
)
def test_what_stands_in_for_content_makes_no_loop(store, send, hidden, how):
    send(*(tool(n, 9, n * 10, arguments=hidden, result=hidden, **how) for n in range(1, 5)))
    assert rows(store, "select total_steps, flags from runs") == [(4, [])]


def test_a_call_without_arguments_can_loop(store, send):
    asked = {KIND: "LLM", "llm.output_messages.0.message.tool_calls.0.tool_call.function.name": "a"}
    for n in (10, 20, 30):
        send(span(n, 9, n, asked), span(n + 1, 9, n + 5, {KIND: "TOOL"}, name="a"))
    assert rows(store, "select total_steps, flags from runs") == [(3, ["loop"])]


def test_a_reply_under_the_calls_other_id_still_answers_it(store, send):
    asked = calls(("fc_1", "search", {}))
    send(chat(1, 9, 0, more=told(said=asked)), chat(2, 9, 9, more=told([asked, reply("c1", "ok")])))
    assert rows(store, STEPS) == [("search", "{}", None)]


@pytest.mark.parametrize("error", [None, "429"], ids=["streamed without usage", "failed"])
@pytest.mark.parametrize("place", ["beside", "another trace", "another trace, sent apart"])
def test_an_echo_without_id_or_tokens_is_one_model_call(store, send, error, place):
    send(agent(9, None, 0), chat(1, 9, 10, None, lasts=20, error=error))
    if place.endswith("apart"):
        rows(store, "from runs")
    parent, trace = (9, 1) if place == "beside" else (None, 2)
    send(chat(2, parent, 12, None, lasts=15, error=error, scope="other", trace=trace))
    assert rows(store, "select total_model_calls from runs") == [(1,)]


def test_two_models_asked_at_once_are_two_calls(store, send):
    other = {"gen_ai.request.model": "claude-sonnet-4-5"}
    send(chat(1, 9, 10, None, lasts=20), chat(2, 9, 12, None, other, scope="other"))
    assert rows(store, "select total_model_calls from runs") == [(2,)]


def test_no_tokens_at_all_means_that_nobody_counted(store, send):
    send(chat(1, 9, 0, 0))
    assert rows(store, "select input_tokens, output_tokens, cost_usd from runs") == [(None,) * 3]


def test_each_attempt_that_a_framework_traced_is_the_one_step(store, send):
    send(
        tool(1, 9, 0, more={"lusser.step": 1}, lasts=50),
        tool(2, 9, 5, scope="framework", error="busy"),
        tool(3, 9, 40, scope="framework"),
    )
    assert rows(store, STEPS) == [("search", "{}", None)]


def test_a_frameworks_empty_span_after_a_step_that_waits_is_that_step(store, send):
    send(
        span(9, None, 0, lasts=50),
        tool(1, 9, 1, result=None, more={"lusser.step": 1, "lusser.step.status": "waiting"}),
        tool(2, 9, 5, arguments=None, result=None, scope="framework"),
    )
    assert rows(store, "select status from steps") == [("waiting",)]


def test_a_call_that_was_cancelled_has_an_unknown_outcome(store, send):
    send(tool(1, 9, 0, error="", events={"exception": {"exception.type": "CancelledError"}}))
    assert rows(store, STEPS) == [("search", "{}", "outcome_unknown")]


def test_a_run_that_ends_on_a_models_error_failed(store, send):
    send(agent(9, None, 0), chat(1, 9, 10, None, error="overloaded"))
    assert rows(store, "select outcome, reason from runs") == [("failed", "overloaded")]
    send(chat(2, 9, 20))
    assert rows(store, "select outcome from runs") == [("completed",)]


def test_smolagents_sends_no_agent_span_for_a_run_that_raised(store, send):
    raised = {"scope": SMOLAGENTS, "error": "AgentGenerationError: 400", "lasts": 9}
    send(span(1, 9, 0, {KIND: "CHAIN"}, **raised), chat(2, 1, 1, None, error="400"))
    assert rows(store, "select outcome from runs") == [("failed",)]


@pytest.mark.parametrize("turn", [{KIND: "CHAIN"}, {}], ids=["its own names", "GenAI's only"])
def test_a_turns_error_fails_an_openai_agents_run_unless_it_goes_on(store, send, turn):
    send(
        agent(9, None, 0, scope=AGENTS),
        span(1, 9, 0, turn, scope=AGENTS, lasts=9, error="Max turns exceeded"),
        chat(2, 1, 1),
    )
    assert rows(store, "select outcome from runs") == [("failed",)]
    send(chat(3, 9, 20))
    assert rows(store, "select outcome from runs") == [("completed",)]


def test_openai_agents_streamed_chat_and_hand_off(store, send):
    def streamed(id, item):
        given = {KIND: "LLM", "output.value": json.dumps([{"output": [item]}])}
        return span(id, 9, id * 10, given, scope=AGENTS)

    send(
        agent(9, None, 0),
        streamed(1, {"type": "function_call", "name": "transfer_to_billing", "arguments": "{}"}),
        span(2, 9, 20, {KIND: "TOOL"}, name="handoff to Billing", scope=AGENTS),
        streamed(3, says([{"type": "output_text", "text": "Paid."}])),
    )
    assert rows(store, STEPS) == [("transfer_to_billing", "{}", None)]
    assert rows(store, "select output from runs") == [("Paid.",)]


@pytest.mark.parametrize("messages", [[["user", "Two mugs?"]], "Two mugs?"])
def test_langchains_short_ways_to_write_a_message(store, send, messages):
    given = {KIND: "CHAIN", "input.value": json.dumps({"messages": messages})}
    send(span(1, None, 0, given, scope=LANGCHAIN))
    assert rows(store, "select input from runs") == [("Two mugs?",)]


def test_langchain_in_genais_names_only(store, send):
    wrapped = json.dumps({"type": "tool", "data": {"content": "ok", "tool_call_id": "c1"}})
    send(
        span(1, None, 0, name="support", scope=LANGCHAIN, lasts=9),
        tool(2, 1, 1, result=wrapped, scope=LANGCHAIN),
    )
    assert rows(store, "select agent, result_preview from runs, steps") == [("support", "ok")]


def test_a_langchain_agents_structured_answer(store, send):
    given = {KIND: "CHAIN", "output.value": '{"messages": [], "structured_response": {"n": 2}}'}
    send(span(1, None, 0, given, scope=LANGCHAIN))
    assert rows(store, "select output from runs") == [('{"n":2}',)]


def test_a_frameworks_own_retries_are_attempts_until_the_model_asks_again(store, send):
    same = {"gen_ai.tool.call.id": "call_0"}
    send(*(tool(n, 9, n * 10, more=same, error="busy") for n in (1, 2)), tool(3, 9, 30, more=same))
    steps = "select status, attempts, latency_ms from steps order by step"
    assert rows(store, steps) == [("ok", 3, 21)]
    send(chat(4, 9, 25))
    assert rows(store, steps) == [("failed", 2, 11), ("ok", 1, 1)]


def test_an_unknown_tool_that_made_the_agent_give_up_is_a_step(store, send):
    offered = {"gen_ai.tool.definitions": [{"name": "search"}]}
    asked = told(said=calls(("a", "serch", {}), ("b", "search", {})))
    send(agent(9, None, 0, error="Too many retries"), chat(1, 9, 1, more=asked | offered))
    assert rows(store, STEPS) == [("serch", "{}", "unknown_tool")]


INTERRUPT = {"exception": {"exception.type": "langgraph.errors.GraphInterrupt"}}
PAUSED = {"final_result": '{"calls":[],"approvals":[{"tool_name":"pay"}]}'}


@pytest.mark.parametrize(
    "paused",
    [
        span(2, 9, 10, {KIND: "CHAIN"}, events=INTERRUPT),
        agent(2, 9, 10, PAUSED, lasts=1, scope="pydantic-ai"),
        span(2, 9, 10, {KIND: "TOOL", "input.value": "{}"}, name="pay", scope=AGENTS),
    ],
    ids=["LangGraph", "Pydantic AI", "OpenAI Agents"],
)
def test_a_run_that_paused_for_a_person_waits_unless_it_went_on(store, send, paused):
    send(agent(9, None, 0), chat(1, 9, 1), paused)
    assert rows(store, "select outcome from runs") == [("waiting",)]
    send(chat(3, 9, 20))
    assert rows(store, "select outcome from runs") == [("completed",)]


def test_a_step_that_took_no_time_is_told_before_the_next_model_call(store, send):
    send(chat(1, 9, 0, lasts=10), tool(2, 9, 10, lasts=0), chat(3, 9, 10))
    kinds = read_timeline(LocalConnection(store), trace_id(1))["kind"].to_pylist()
    assert kinds == ["gap", "model", "step", "model"]
