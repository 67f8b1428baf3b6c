"""What looks like a call, and gives no row, is counted and named."""

import json

import pytest

from lusser_collector.store.reading.unread import in_words, unread
from tests.collector.store.homes import archive, prune
from tests.collector.store.traces import agent, chat, span, tool, trace_id

OPERATION = "gen_ai.operation.name"
CALLS = {
    "ask": {OPERATION: "ask_oracle", "gen_ai.usage.input_tokens": 5},
    "lookup": {"toolName": "lookup"},
    "weather": {"mlflow.spanType": "TOOL"},
    "quoted": {"mlflow.spanType": '"CHAT_MODEL"'},
    "answer": {"langfuse.observation.type": "generation"},
    "request": {"usage.promptTokens": "12"},
    "tool_call: refund": {},
    "llm": {},
}
OTHERS = {
    "GET /tools": {"http.request.method": "GET", "code.function.name": "tools"},
    "tools/list": {"mcp.method.name": "tools/list"},
    "tools": {},
    "embed": {OPERATION: "embeddings", "gen_ai.usage.input_tokens": 5},
    "settings": {"max_output_tokens": 100},
    "node": {"openinference.span.kind": "CHAIN", "llm.token_count.prompt": 5},
}


def counts(store, among=None):
    return {row["name"]: row["count"] for row in unread(store.query, among)}


def test_spans_are_told_by_their_names_and_attributes_even_where_they_make_no_run(store, send):
    spans = {**CALLS, **OTHERS}
    send(*(span(1, None, 0, spans[name], name=name, trace=n) for n, name in enumerate(spans, 1)))

    for number, name in enumerate(spans, 1):
        assert counts(store, {trace_id(number)}) == ({f'span "{name}"': 1} if name in CALLS else {})
    said = in_words(unread(store.query))
    assert said.startswith("8 spans or messages") and said.endswith("(1), and 3 more.")


def test_a_span_that_only_repeats_a_call_is_not_counted_whenever_the_call_arrives(store, send):
    send(span(2, 1, 0, CALLS["lookup"], name="lookup"), span(5, 4, 0, CALLS["request"]))
    assert counts(store) == {'span "lookup"': 1, 'span "span"': 1}

    send(tool(3, 2, 0), chat(4, 1, 0))
    assert counts(store) == {}

    send(span(6, 3, 0, CALLS["request"], name="inside a tool"))
    assert counts(store) == {'span "inside a tool"': 1}


def test_token_counts_and_message_parts_of_unknown_names_are_counted(store, send):
    part = {"type": "robot_call", "move": "left"}
    answer = {"gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": [part]}])}
    send(
        agent(1, None, 0, {"lusser.unread": json.dumps(["odd", "odd"])}),
        chat(2, 1, 1, None, {"my.tokens.input": 9}),
        chat(3, 1, 5, 10, answer),
    )

    assert counts(store) == {
        "odd": 2,
        'token count "my.tokens.input"': 1,
        'message part "robot_call"': 1,
    }


@pytest.mark.slow
def test_the_counts_follow_their_spans_into_the_archive_and_out_of_the_history(store, send):
    old = -10 * 86_400_000
    send(
        span(1, None, old, name="llm"), span(1, None, old, {"user.id": "ann"}, name="llm", trace=2)
    )
    archive(store, 7)
    assert counts(store) == {'span "llm"': 2}

    prune(store, users=["ann"])
    assert counts(store) == {'span "llm"': 1}
    prune(store, 8)
    assert counts(store) == {}
