"""Each tool call and model request is counted once, and flagged by the executor's own rules."""

import json

import pytest

import lusser
from tests.collector.store.traces import agent, chat, rows, span, tool

FLAGS = "select flags from steps order by step"


def asks(*calls):
    parts = [{"type": "tool_call", "id": id, "name": name, "arguments": {}} for id, name in calls]
    return {"gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": parts}])}


def hears(*replies):
    parts = [{"type": "tool_call_response", "id": id, "response": said} for id, said in replies]
    return {"gen_ai.input.messages": [{"role": "tool", "parts": parts}]}  # structured, this time


def test_five_recorded_steps_read_the_same_in_the_summary_and_in_sql(store):
    with lusser.run("demo") as run:
        for n, (latency, confidence) in enumerate(
            [(45.2, 0.95), (38.7, 0.91), (210.5, 0.61), (55.1, 0.88), (30.0, 0.52)]
        ):
            run.record(f"tool_{n}", {"n": n}, "ok", latency_ms=latency, confidence=confidence)
    store.drain_spool()
    summary = run.summary()
    assert (summary["total_steps"], summary["total_latency_ms"]) == (5, 379.5)
    assert [flagged["step"] for flagged in summary["flagged_details"]] == [3, 5]
    assert rows(store, "select total_steps, total_latency_ms, flagged_steps from runs") == [
        (5, 379.5, 2)
    ]
    assert rows(store, "select step, tool from steps where low_confidence order by 1") == [
        (3, "tool_2"),
        (5, "tool_4"),
    ]


@pytest.mark.parametrize(
    ("given", "kept", "low"),
    [
        (0.69, 0.69, True),
        (0.7, 0.7, False),
        (0, 0, True),
        ("0.5", 0.5, True),
        (None, None, False),
        (float("nan"), None, False),
        (7, None, False),
    ],
)
def test_the_collector_applies_the_threshold_to_a_bare_confidence(store, send, given, kept, low):
    send(tool(1, None, 0, more={"lusser.confidence": given}))
    assert rows(store, "select confidence, low_confidence from steps") == [(kept, low)]


@pytest.mark.parametrize(
    ("results", "loops"),
    [("aaaa", [3, 4]), ("abcde", []), ("aab", [3]), ("abb", []), ("abbb", [4])],
)
def test_a_loop_is_repetition_without_news(store, send, results, loops):
    spellings = ['{"a": 1, "b": 2}', '{"b":2,"a":1}']
    send(
        *(
            tool(n, 99, n * 10, "status", spellings[n % 2], said)
            for n, said in enumerate(results, 1)
        )
    )
    assert rows(store, "select step from steps where 'loop' in flags order by 1") == [
        (n,) for n in loops
    ]


@pytest.mark.parametrize(
    "call",
    [
        lambda n: tool(n, 99, n, lasts=50),
        lambda n: tool(n, 99, n * 10, more={"lusser.tool.polling": True}),
        lambda n: tool(n, 99, n * 10, arguments=None),
        lambda n: tool(n, 99, n * 10, arguments=f'{{"to": "user{n}@example.com"}}'),
        lambda n: tool(n, 99, n * 10, result=f"user{n}@example.com"),
    ],
    ids=["side by side", "polling", "no arguments kept", "redacted arguments", "redacted results"],
)
def test_calls_that_only_look_alike_are_no_loop(store, send, call):
    send(*map(call, range(1, 5)))
    assert rows(store, FLAGS) == [([],)] * 4


def test_a_loop_shows_through_redaction(store, send):
    send(*(tool(n, 99, n * 10, arguments='{"to": "jo@example.com"}') for n in range(1, 4)))
    assert rows(store, FLAGS) == [([],), ([],), (["loop"],)]


def test_a_wrong_tool_needs_evidence(store, send):
    names = ["refund", "getOrder", "check_in", "transfer_to_bank", "transfer_to_human"]
    send(*(tool(n, 9, n * 10, name) for n, name in enumerate(names, 1)))
    assert rows(store, "select flagged from runs") == [(False,)]
    send(agent(9, None, 0, {"lusser.expected_tools": ["refund"]}))
    assert rows(store, FLAGS) == [([],), ([],), (["wrong_tool"],), (["wrong_tool"],), ([],)]


@pytest.mark.parametrize(
    ("error_type", "message", "kind"),
    [
        ("TimeoutError", "", "timeout"),
        ("loop", "", "loop"),
        ("TypeError", "got an unexpected keyword argument 'timeout'", "tool_error"),
        (
            "ValidationError",
            "1 validation error for search\nq\n  Field required",
            "invalid_arguments",
        ),
        (
            "ValidationError",
            "1 validation error for Invoice\ntotal\n  Field required",
            "tool_error",
        ),
        (None, "Unknown tool: serch", "unknown_tool"),
        (None, "", "tool_error"),
    ],
)
def test_a_foreign_error_gets_one_of_lussers_kinds(store, send, error_type, message, kind):
    send(tool(1, None, 0, more={"error.type": error_type}, error=message))
    assert rows(store, "select status, failure from steps") == [("failed", kind)]


def test_an_mcp_client_and_server_are_one_step_and_one_failure(store, send):
    mcp = {"mcp.method.name": "tools/call", "gen_ai.tool.name": "search"}
    send(
        tool(1, 9, 0, "shop_search", '{"q": 1}', lasts=9, scope="framework"),
        span(2, 1, 1, mcp, lasts=7, scope="mcp", kind=3, error=""),
        span(3, 2, 2, mcp, lasts=5, scope="mcp", kind=2, error="no such order"),
        span(4, 9, 20, {"mcp.method.name": "tools/list"}),
    )
    assert rows(store, "select tool, arguments, error from steps") == [
        ("shop_search", '{"q":1}', "no such order")
    ]


def test_a_guards_span_beside_the_frameworks_is_one_step(store, send):
    for n in (1, 2):
        send(
            tool(n, 9, n, arguments=f'{{"n": {n}}}', lasts=9, scope="framework"),
            tool(
                n + 2,
                9,
                n,
                arguments=f'{{"n": {n}}}',
                more={"lusser.step": n, "lusser.confidence": n / 10},
                lasts=9,
            ),
        )
    assert rows(store, "select step, confidence from steps order by 1") == [(1, 0.1), (2, 0.2)]


def test_recursion_and_repeated_call_ids_are_separate_steps(store, send):
    same = {"gen_ai.tool.call.id": "call_0"}
    send(
        tool(1, 9, 0, lasts=5), tool(2, 1, 1), tool(3, 9, 10, more=same), tool(4, 9, 20, more=same)
    )
    assert rows(store, "select total_steps from runs") == [(4,)]


def test_a_step_that_waited_ran_and_was_replayed_is_the_one_that_ran(store, send):
    step = {"lusser.run.id": "r", "lusser.step": 1, "lusser.approval.id": "a"}
    send(tool(1, 9, 0, more=step | {"lusser.step.status": "waiting"}))
    assert rows(store, "select status from steps") == [("waiting",)]
    send(
        tool(1, 9, 100, more=step, lasts=40, trace=2),
        tool(1, 9, 200, more=step | {"lusser.replayed": True}, trace=3),
    )
    assert rows(store, "select status, latency_ms, replayed from steps") == [("ok", 40, False)]


def test_a_call_without_a_span_is_a_step_once_something_answers_it(store, send):
    send(
        agent(9, None, 0), chat(1, 9, 10, more=asks(("a", "serch"), ("b", "search"), ("c", "pay")))
    )
    assert rows(store, "from steps") == []
    send(
        tool(2, 9, 20),
        chat(
            3,
            9,
            30,
            more=hears(("a", "Unknown tool name: 'serch'"), ("b", "ok"), ("c", "paid"))
            | asks(("d", "final_result")),
        ),
    )
    assert rows(store, "select tool, failure, flags from steps order by step") == [
        ("serch", "unknown_tool", ["failed_step", "wrong_tool"]),
        ("search", None, []),
        ("pay", None, []),
    ]


def test_the_next_call_of_a_failed_tool_is_its_repair(store, send):
    send(tool(1, 9, 10, error="no"), tool(2, 9, 20, "other"), tool(3, 9, 30), tool(4, 9, 40))
    assert rows(store, "select repairs from steps order by step") == [
        (None,),
        (None,),
        (1,),
        (None,),
    ]


@pytest.mark.parametrize("parent", [agent, chat])
def test_tokens_that_a_parent_sums_are_counted_once(store, send, parent):
    send(
        parent(9, None, 0, more={"gen_ai.usage.input_tokens": 124}),
        chat(1, 9, 1, 61),
        chat(2, 9, 5, 63),
    )
    assert rows(store, "select input_tokens, total_model_calls from runs") == [(124, 2)]


def test_two_instrumentors_of_one_request_are_one_model_call(store, send):
    answer = {"gen_ai.response.id": "r1"}
    send(chat(1, 9, 0, more=answer, lasts=9), chat(2, 9, 1, more=answer, scope="other"))
    send(chat(3, 9, 900, more=answer, scope="other"))  # the same id later is another request
    assert rows(store, "select count(*) from model_calls") == [(2,)]


def test_unknown_tokens_make_the_total_unknown_but_a_failed_request_does_not(store, send):
    send(chat(1, 9, 0), chat(2, 9, 10, None, error="429"))
    assert rows(store, "select input_tokens, cost_usd > 0 from runs") == [(10, True)]
    send(chat(3, 9, 20, None))
    assert rows(store, "select input_tokens, cost_usd from runs") == [(None, None)]


def test_the_oldest_genai_names_are_read(store, send):
    old = {
        "gen_ai.request.model": "claude-sonnet-4-5",
        "gen_ai.usage.prompt_tokens": 5,
        "gen_ai.usage.completion_tokens": 2,
        "gen_ai.usage.cache_read_input_tokens": 100,
        "gen_ai.prompt.0.role": "user",
        "gen_ai.prompt.0.content": "Hello?",
        "gen_ai.completion.0.content": "Hel",
        "gen_ai.completion.0.finish_reason": "max_tokens",
    }
    send(span(1, None, 0, old))
    assert rows(
        store,
        "select input, output, r.input_tokens, finish_reason from runs r, model_calls",
    ) == [("Hello?", "Hel", 105, "length")]
