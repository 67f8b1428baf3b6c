"""Messages in each provider's shape and under any key, in files and in spans."""

import json

import pytest

from lusser.rules import conventions as names
from lusser_collector.dialects.messages import read_messages
from tests.collector.importers import samples, shapes
from tests.collector.importers.reading import read
from tests.collector.importers.shapes import ANSWER, QUESTION, SHAPES

STEPS = [("get_order", '{"id": 7}', None), ("refund", '{"id": 7}', "tool_error")]
TOKENS = [(100, 10), (200, 20), (300, 30)]


def check(content, tokens=TOKENS):
    imported = read(content)
    assert not imported.problems
    assert imported.values("exec", names.TOOL, names.ARGUMENTS, names.ERROR_TYPE) == STEPS
    [(paid,), (declined,)] = imported.values("exec", names.RESULT)
    assert "paid" in paid and "declined" in declined
    assert imported.values("chat", names.INPUT_TOKENS, names.OUTPUT_TOKENS) == tokens
    assert imported.values("invoke", names.INPUT, names.OUTPUT, names.UNREAD) == [
        (QUESTION, ANSWER, None)
    ]
    return imported


@pytest.mark.parametrize("saved", [list, samples.lines, lambda messages: {"history": messages}])
@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_gives_the_same_run(shape, saved):
    check(saved(SHAPES[shape]))


@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_reads_the_same_in_a_span(shape):
    messages = read_messages(json.dumps(SHAPES[shape]))
    assert [one.text for one in messages if one.text] == [QUESTION, ANSWER]
    assert [call.tool for one in messages for call in one.requests] == ["get_order", "refund"]
    [paid, declined] = [reply.text for one in messages for reply in one.replies]
    assert "paid" in paid and "declined" in declined


def test_a_turn_in_one_message_is_split_at_its_steps():
    check(shapes.vercel_ui(), [(None, None)] * 3)


MESSAGES = shapes.langchain()
HOLDERS = {
    "nested": {"state": {"values": {"chat_log": MESSAGES}}},
    "as text": {"transcript": json.dumps(MESSAGES)},
    "a batch of one": {"messages": [MESSAGES]},
    "repeated by the output": {
        "inputs": {"messages": [{"role": "user", "content": QUESTION}]},
        "outputs": {"messages": MESSAGES},
    },
    "continued by the output": {"prompt": MESSAGES[:1], "response": {"messages": MESSAGES[1:]}},
    "beside its own start": {"first": MESSAGES[:2], "all": MESSAGES},
    "each in a record": {"events": [{"message": message} for message in MESSAGES]},
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_messages_are_found_under_any_key(holder):
    imported = check({"task": "t-1", "success": False} | HOLDERS[holder])
    assert imported.values(names.VERDICT, names.TASK, names.SUCCESS) == [("t-1", False)]


@pytest.mark.parametrize(
    "content",
    [
        {"a": shapes.openai(), "b": shapes.bedrock()},
        {"results": [{"log": shapes.openai()}, {"log": shapes.bedrock()}]},
        {"data": [row | {"run_id": run} for row in shapes.openai() for run in "ab"]},
    ],
)
def test_several_conversations_are_several_runs(content):
    imported = read(content)
    assert (len(imported.named("invoke")), len(imported.named("exec"))) == (2, 4)


GEMINI, BEDROCK, OPENAI = shapes.gemini(), shapes.bedrock(), shapes.openai()
EXCHANGES = {
    "gemini": (
        {"systemInstruction": {"parts": [{"text": "Be brief."}]}, "contents": GEMINI[:1]},
        {
            "candidates": [{"content": {"role": "model", "parts": GEMINI[1]["parts"]}}],
            "usageMetadata": GEMINI[1]["usageMetadata"],
        },
    ),
    "bedrock": (
        {"system": [{"text": "Be brief."}], "messages": BEDROCK[:1]},
        {
            "output": {"message": {"role": "assistant", "content": BEDROCK[1]["content"]}},
            "usage": BEDROCK[1]["usage"],
        },
    ),
    "responses": (
        {"instructions": "Be brief.", "input": OPENAI[:1]},
        {
            "output": [{"type": "reasoning"}, {"type": "function_call", "name": "get_order"}],
            "usage": {"input_tokens": 100, "output_tokens": 10},
        },
    ),
    "langchain": (
        {"system": "Be brief.", "messages": [MESSAGES[:1]]},
        {"generations": [[{"text": "", "message": shapes.langchain_constructors()[1]}]]},
    ),
}


@pytest.mark.parametrize("api", EXCHANGES)
def test_a_request_and_its_response(api):
    request, response = EXCHANGES[api]
    imported = read({"request": request, "response": response})
    [(prompt, *tokens)] = imported.values(
        "chat", names.INPUT_MESSAGES, names.INPUT_TOKENS, names.OUTPUT_TOKENS
    )
    assert [one["parts"][0]["content"] for one in json.loads(prompt)] == ["Be brief.", QUESTION]
    assert (tokens, imported.values("exec", names.TOOL)) == ([100, 10], [("get_order",)])
    assert [one.text for one in read_messages(json.dumps(request))] == [QUESTION]
    [answer] = read_messages(json.dumps(response), "assistant")
    assert [call.tool for call in answer.requests] == ["get_order"]


@pytest.mark.parametrize("role", ["assistant.", " Assistant", "asistant", "MessageRole.ASSISTANT"])
def test_a_mistyped_role_loses_no_call(role):
    messages = shapes.openai()
    messages[1]["role"] = messages[-1]["role"] = role
    check(messages)


def test_results_without_ids_find_their_calls_by_name():
    calls = [{"functionCall": {"name": name, "args": {}}} for name in "ab"]
    results = [{"functionResponse": {"name": name, "response": name}} for name in "ba"]
    imported = read([{"role": "model", "parts": calls}, {"role": "user", "parts": results}])
    assert imported.values("exec", names.TOOL, names.RESULT) == [("a", "a"), ("b", "b")]


def test_lines_of_one_answer_are_one_model_call():
    question, asks, result, *rest = shapes.anthropic()
    start = {"role": "assistant", "content": "", "usage": asks["usage"] | {"output_tokens": 1}}
    lines = [question, start, asks, result, start, *rest]
    check([line | {"id": "m1"} for line in lines])  # The later answers only reuse the id.


def assistant(**fields):
    return {"role": "assistant", "content": ""} | fields


UNREAD = {
    'message with the role "critic"': {"role": "critic", "content": "No."},
    'message part "tool_request"': assistant(content=[{"type": "tool_request", "what": "a"}]),
    'message part "web_search_call"': {"type": "web_search_call", "status": "completed"},
    'message part "executableCode"': assistant(parts=[{"executableCode": {"code": "1"}}]),
    'message field "actions"': assistant(actions=[{"name": "refund", "args": {}}]),
    "tool call written as text": assistant(content='<tool_call>{"name": "a"}</tool_call>'),
    "tool call in a user message": OPENAI[1] | {"role": "user"},
    "tool result without a call": OPENAI[2],
}


@pytest.mark.parametrize("name", UNREAD)
def test_what_looks_like_a_call_and_gives_no_step_is_named(name):
    imported = read({"messages": [OPENAI[0], UNREAD[name]]})
    assert (imported.named("exec"), imported.values("invoke", names.UNREAD)) == ([], [([name],)])


def test_other_messages_with_calls_are_named():
    imported = read({"messages": OPENAI[:1], "debug": {"inner": OPENAI[1:]}})
    assert imported.values("invoke", names.UNREAD) == [(['messages under "debug.inner"'],)]


def test_a_call_without_a_name_is_a_bad_record():
    imported = read([OPENAI[0], assistant(tool_calls=[{"id": "c1", "function": {}}])])
    assert "Message 2 has a tool call without a name" in imported.problems[0].reason
