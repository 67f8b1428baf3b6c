"""Senders with names of their own, or their own way to count cached tokens."""

import json

import pytest

from tests.collector.store.traces import agent, chat, span, tool

OPERATION = "gen_ai.operation.name"


def rows(store, sql):
    return [tuple(row.values()) for row in store.query(sql).to_pylist()]


def claude(id, parent, at, name, more=None, **how):
    return span(id, parent, at, more, name=f"claude_code.{name}", **how)


def test_claude_code_has_its_tokens_apart_and_its_errors_on_a_child_span(store, send):
    usage = {"input_tokens": "5", "output_tokens": 80, "cache_read_tokens": 3}
    edit = {"tool_name": "Edit", "file_path": "a.py"}
    send(
        claude(1, None, 0, "interaction", {"user_prompt": "Mend it", "session.id": "s"}, lasts=99),
        claude(2, 1, 1, "llm_request", usage | {"cache_creation_tokens": 1, "model": "m"}),
        claude(3, 1, 10, "tool", {"tool_name": "Bash", "full_command": "make"}),
        claude(4, 3, 10, "tool.execution", {"success": "false", "error": "Exit code 1"}),
        claude(5, 1, 20, "tool", {"tool_name": "Write"}),
        claude(6, 5, 20, "tool.blocked_on_user", {"decision": "reject", "source": "user_reject"}),
        *(claude(n, 1, 30 + n, "tool", edit) for n in (7, 8, 9)),
        claude(10, 9, 39, "tool.execution", {"success": True}),
    )

    assert rows(store, "select agent, conversation, input, input_tokens, flags from runs") == [
        ("claude-code", "s", "Mend it", 9, ["failed_step"])  # Three edits of a file are no loop.
    ]
    assert rows(store, "select tool, failure, error from steps order by step limit 3") == [
        ("Bash", "tool_error", "Exit code 1"),
        ("Write", "approval_rejected", "The call was not approved."),
        ("Edit", None, None),
    ]


def test_any_agent_has_its_own_names_for_a_request_its_arguments_and_its_result(store, send):
    asked = json.dumps([{"tool.name": "stock", "tool.args": '{"item": "tea"}'}])
    given = {"gen_ai.tool.name": "stock", "gen_ai.tool.args": '{"item": "tea"}'}
    send(
        agent(1, None, 0),
        chat(2, 1, 1, 300, {OPERATION: "call_llm", "gen_ai.output": asked}),
        span(3, 1, 5, given | {OPERATION: "execute_tool", "gen_ai.output": "3"}),
        chat(4, 1, 9, 20, {OPERATION: "call_llm", "gen_ai.output": "Three."}),
    )

    assert rows(store, "select input_tokens, output from runs") == [(320, "Three.")]
    assert rows(store, "select arguments->>'item', result from steps") == [("tea", "3")]


def test_cached_tokens_are_added_where_the_span_shows_that_they_are_apart(store, send):
    vercel = {
        "ai.operationId": "ai.streamText.doStream",
        "ai.model.provider": "anthropic.messages",
        "ai.usage.cachedInputTokens": 4000,
    }
    client, metadata = "ai.request.headers.user-agent", "ai.response.providerMetadata"
    cached = {"gen_ai.usage.cache_read.input_tokens": 4000}
    cases = [
        (vercel, 9000),
        (vercel | {client: "ai/5.0.9"}, 9000),
        (vercel | {metadata: '{"anthropic": {"cacheCreationInputTokens": 7}}'}, 9007),
        (vercel | {client: "ai/6.0.1"}, 5000),
        (vercel | {"ai.usage.inputTokenDetails.noCacheTokens": 1000}, 5000),
        (vercel | {metadata: '{"anthropic": {"usage": {"input_tokens": 1000}}}'}, 5000),
        (vercel | {"ai.model.provider": "openai.chat"}, 5000),
        (cached | {"gen_ai.usage.total_tokens": "9001"}, 9000),
        (cached | {"gen_ai.usage.total_tokens": 5001}, 5000),
        (cached, 5000),
    ]
    send(*(chat(1, None, n * 99, 5000, more, trace=n) for n, (more, _) in enumerate(cases, 1)))

    assert rows(store, "select input_tokens from runs order by run_id") == [
        (tokens,) for _, tokens in cases
    ]


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_bare_model_call_under_two_instrumentors_is_one_run(order, store, send):
    twice = [chat(1, None, 0, 70, lasts=9, trace=n, scope=f"instrumentor {n}") for n in (1, 2)]
    for place in order:
        send(twice[place])
        assert rows(store, "select count(*), sum(input_tokens)::int from runs") == [(1, 70)]
    assert rows(store, "select right(run_id, 1) from runs") == [("2",)]

    send(chat(1, None, 0, 70, lasts=9, trace=3, scope="instrumentor 2"))  # a parallel call
    assert rows(store, "select count(*) from runs") == [(2,)]


def test_a_failure_that_is_reported_by_adk_has_the_results_words(store, send):
    result, more = '{"error": "No such order"}', {"error.type": "TOOL_ERROR"}
    send(tool(1, None, 0, result=result, more=more, error="TOOL_ERROR", scope="gcp.vertex.agent"))

    assert rows(store, "select error from steps") == [("No such order",)]
