import json

import pytest

from lusser.errors import LusserError
from lusser.rules import conventions as names
from lusser_collector.importers.tool_schemas import ToolSchemas
from tests.collector.importers import samples
from tests.collector.importers.reading import read
from tests.collector.importers.samples import call


def words(messages):
    return [(one["role"], one["parts"][0]["content"]) for one in json.loads(messages or "[]")]


def asks(*calls):
    return {"role": "assistant", "content": None, "tool_calls": list(calls)}


def answer(text, call_id="c1"):
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def traces(content, **options):
    return {span["ids"][0] for span in read(content, **options).spans}


CONVERSATIONS = {
    "openai": samples.openai(),
    "openai, a message a line": samples.lines(samples.openai()),
    "openai request": {"messages": samples.openai()},
    "responses": samples.responses(),
    "anthropic": samples.anthropic(),
    "tau-bench": [samples.tau_bench()],
}


@pytest.mark.parametrize("name", CONVERSATIONS)
def test_steps_and_conversation(name):
    imported = read(CONVERSATIONS[name])
    assert not imported.problems
    fields = names.STEP, names.TOOL, names.ARGUMENTS, names.RESULT, names.ERROR_TYPE, "status"
    assert imported.values("execute_tool", *fields) == [
        (1, "get_order", '{"id": 7}', "paid", None, (0, "")),
        (2, "refund", '{"id": 7}', "Error: declined", "tool_error", (2, "Error: declined")),
    ]
    chats = imported.values("chat", names.INPUT_MESSAGES, names.OUTPUT_MESSAGES)
    assert [(words(prompt), words(said)) for prompt, said in chats] == [
        ([("system", "Be brief."), ("user", "Refund order 7.")], []),
        ([], []),
        ([], [("assistant", "It was declined.")]),
    ]
    [root] = imported.named("invoke_agent")
    assert (root[names.INPUT], root[names.OUTPUT]) == ("Refund order 7.", "It was declined.")
    assert words(root[names.INPUT_MESSAGES]) == [("user", "Oh well.")]


def test_made_up_times_keep_the_order_and_are_marked():
    spans = sorted(read(samples.openai()).spans, key=lambda span: span["start"])
    assert [span["name"][:4] for span in spans] == ["invo", "chat", "exec", "chat", "exec", "chat"]
    assert all(span[names.START_UNKNOWN] and span[names.DURATION_UNKNOWN] for span in spans)


def test_a_result_answers_the_oldest_open_call_with_its_id():
    calls = call("a", {}), call("b", {}, "c2"), call("c", {}), call("d", {}, "c3")
    messages = [answer("stray"), asks(*calls), answer("B", "c2"), answer("A"), answer("")]
    assert read(messages).values("execute_tool", names.RESULT) == [("A",), ("B",), ("",), (None,)]


def test_a_reward_is_a_verdict_and_not_the_runs_own_report():
    imported = read([samples.tau_bench(0, 0.0), samples.tau_bench(1, 1.0)])
    fields = names.SUCCESS, names.VERDICT_SOURCE
    assert imported.values(names.VERDICT, *fields) == [(False, "program"), (True, "program")]
    fields = names.SUCCESS, names.TASK, names.EXPECTED_TOOLS, "lusser.attributes.trial"
    assert imported.values("invoke_agent", *fields) == [(None, "3", ["refund"], n) for n in (0, 1)]


def test_ids_follow_the_content():
    one, other = samples.tau_bench(0), samples.tau_bench(1)
    assert len(traces([one, other])) == 2
    assert traces([one, other]) == traces(samples.lines([other, one, one]))
    assert traces([one], version="v1").isdisjoint(traces([one], version="v2"))


def test_equal_conversations_with_no_trial_number_stay_apart():
    assert len(traces(samples.lines([samples.openai()] * 2))) == 2


def test_tau2():
    imported = read(samples.tau2_bench())
    assert imported.values("execute_tool", names.TOOL, names.ERROR_TYPE, "ms") == [
        ("refund", None, 1000)
    ]
    fields = names.MODEL, names.INPUT_TOKENS, names.OUTPUT_TOKENS, names.COST, "ms"
    assert imported.values("chat", *fields) == [("m-1", 100, 5, 0.25, 1000)] * 2
    fields = names.AGENT, names.VERSION, names.EXPECTED_TOOLS, names.ENDING, "ms"
    assert imported.values("invoke", *fields) == [("retail", "m-1", ["refund"], "completed", 7000)]
    assert not any(names.START_UNKNOWN in span for span in imported.spans)


@pytest.mark.parametrize(("why", "ending"), [("max_steps", "stopped"), ("agent_error", "failed")])
def test_tau2_endings(why, ending):
    results = samples.tau2_bench()
    results["simulations"][0]["termination_reason"] = why
    assert read(results).values("invoke_agent", names.ENDING, names.REASON) == [(ending, why)]


def test_anthropic_input_tokens_include_the_cached_ones():
    usage = {"input_tokens": 5, "cache_read_input_tokens": 90, "cache_creation_input_tokens": 10}
    imported = read([{"role": "assistant", "content": "Hi", "usage": usage, "model": "m-2"}])
    fields = names.INPUT_TOKENS, names.OUTPUT_TOKENS, names.VERSION
    assert imported.values("chat", *fields) == [(105, None, "m-2")]


def test_a_bad_run_is_named_and_the_rest_are_kept():
    bad = [{**samples.tau_bench(1), "traj": None}, {**samples.tau_bench(2), "traj": [3]}]
    imported = read([*bad, samples.tau_bench(3)])
    assert imported.places == ["line 1, item 1", "line 1, item 2"]
    assert len(imported.named("invoke_agent")) == 1


SCHEMA = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}
DEFINITIONS = {
    "openai": [{"type": "function", "function": {"name": "refund", "parameters": SCHEMA}}],
    "anthropic": [{"name": "refund", "input_schema": SCHEMA}],
    "mcp": {"result": {"tools": [{"name": "refund", "inputSchema": SCHEMA}]}},
}


@pytest.mark.parametrize("style", DEFINITIONS)
def test_calls_are_checked_against_their_schemas(style, tmp_path):
    (path := tmp_path / "tools.json").write_text(json.dumps(DEFINITIONS[style]))
    attempts = {"id": 7}, {"id": "7"}, {"order": 7}, '{"id": '
    messages = [asks(*(call("refund", one) for one in attempts), call("refnud", {"id": 7}))]
    imported = read(messages, tools=ToolSchemas(path))
    assert imported.values("execute_tool", names.ERROR_TYPE, names.INVALID_ARGUMENTS) == [
        (None, None),
        ("invalid_arguments", ["id"]),
        ("invalid_arguments", ["id", "order"]),
        ("invalid_arguments", None),
        ("unknown_tool", None),
    ]
    assert traces(messages, tools=ToolSchemas(path)) == traces(messages)


@pytest.mark.parametrize(
    "text", ["", "[]", "[1]", "[{", '[{"name": "a", "parameters": {"type": "nothing"}}]']
)
def test_unusable_tool_definitions_are_refused(text, tmp_path):
    (path := tmp_path / "tools.json").write_text(text)
    with pytest.raises(LusserError):
        ToolSchemas(path)


QUESTION = {"role": "user", "content": "Where is it?"}
CALL = {"id": "c1", "function": {"name": "search", "arguments": "{}"}}


@pytest.mark.parametrize("beside", [lambda said: said, lambda said: {"response": said}])
def test_a_logged_request_keeps_its_answer(beside):
    said = {"choices": [{"message": asks(CALL)}], "usage": {"prompt_tokens": 5}}
    imported = read({"messages": [QUESTION], **beside(said)})
    assert imported.values("chat", names.INPUT_TOKENS) == [(5,)]
    assert imported.values("exec", names.TOOL) == [("search",)]


@pytest.mark.parametrize(
    ("result", "failure"),
    [(answer("no") | {"status": "error"}, "tool_error"), (answer("Errors: 0"), None)],
)
def test_messages_from_a_database(result, failure):
    rows = [QUESTION, {"role": "assistant", "tool_calls": json.dumps([CALL])}, result]
    imported = read([row | {"run_id": "r1"} for row in rows])
    assert imported.values("exec", names.RUN_ID, names.ERROR_TYPE) == [("r1", failure)]
