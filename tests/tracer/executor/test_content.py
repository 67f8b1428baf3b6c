"""What spans hold of results and conversations."""

import json
import random

import pytest

import lusser
from lusser.agent import Agent, Reply, ToolCall
from lusser.redaction import Redactor
from lusser.redaction.truncation import truncate
from tests.tracer.executor.helpers import KEY, exported, spans_of

CONTENT = ("input.messages", "output.messages", "system_instructions", "tool.definitions")
SCHEMA = {"type": "object", "properties": {"order": {"type": "string"}}}
ASKED = {"type": "tool_call", "id": "c1", "name": "look", "arguments": {"order": "A-1"}}
FOUND = {"type": "tool_call_response", "id": "c1", "response": "shipped"}


@lusser.tool(sensitive=["code"])
def unlock(door: str, code: str) -> str:
    """Unlock a door with its code."""
    return f"{door} opened with {code}"


def text(content, role="user"):
    return {"role": role, "parts": [{"type": "text", "content": content}]}


def calling(name, arguments):
    function = {"name": name, "arguments": arguments}
    return {"role": "assistant", "tool_calls": [{"id": "c1", "function": function}]}


def content(captured, name, at=-1):
    return json.loads(spans_of(captured, "chat")[at].attributes[f"gen_ai.{name}"])


def result_of(captured, value):
    with lusser.run("agent") as run:
        run.record("look", {}, value)
    return spans_of(captured, "execute_tool")[-1].attributes["gen_ai.tool.call.result"]


def test_a_result_is_recorded_whole_and_redacted(captured):
    rows = [{"n": n, "note": "żółć"} for n in range(5000)]

    assert json.loads(result_of(captured, rows)) == rows
    assert result_of(captured, "word " * 50_000 + KEY) == "word " * 50_000 + "[REDACTED]"
    assert [result_of(captured, value) for value in (None, "", 0)] == ["null", "", "0"]


@pytest.mark.parametrize("written", [lambda value: value, json.dumps])
def test_a_result_past_the_limit_stays_json(captured, monkeypatch, written):
    monkeypatch.setenv("LUSSER_MAX_CONTENT_BYTES", "2000")
    recorded = result_of(captured, written({"body": "語" * 5000, "status": "sent"}))

    assert 1900 < len(recorded.encode()) <= 2000
    assert json.loads(recorded)["status"] == "sent"
    assert json.loads(recorded)["body"].endswith("語…[truncated]")


def test_a_secret_across_the_limit_is_redacted_before_the_cut(captured, monkeypatch):
    monkeypatch.setenv("LUSSER_MAX_CONTENT_BYTES", "1000")

    assert "sk-" not in result_of(captured, "a" * 972 + f" {KEY} " + "b" * 100)


def test_any_json_is_cut_to_valid_json_within_the_limit():
    chance = random.Random(1)

    def anything(depth):
        count = chance.choice([0, 1, 2, 5, 40 if depth < 2 else 3])
        match chance.randrange(4 if depth else 2):
            case 0:
                return chance.choice('a"\n\x01é😀') * chance.choice([0, 3, 70, 900])
            case 1:
                return chance.choice([None, True, -1.25e-300, 10**90])
            case 2:
                return [anything(depth - 1) for _ in range(count)]
        return {f"{n}" + "é" * chance.choice([1, 80]): anything(depth - 1) for n in range(count)}

    for _ in range(400):
        whole, limit = json.dumps([anything(3)], ensure_ascii=False), chance.randint(400, 3000)
        cut = truncate(whole, limit)
        assert len(cut.encode()) <= limit
        assert isinstance(json.loads(cut), list)
        assert cut == whole or "[truncated]" in cut


@pytest.mark.parametrize(
    "sent",
    [
        {
            "messages": [
                {"role": "system", "content": "Be brief."},
                {"role": "user", "content": "Where?"},
                calling("look", '{"order": "A-1"}'),
                {"role": "tool", "tool_call_id": "c1", "content": "shipped"},
            ],
            "tools": [{"type": "function", "function": {"name": "look", "parameters": SCHEMA}}],
            "answer": {"role": "assistant", "content": "Shipped."},
        },
        {
            "instructions": [{"type": "text", "text": "Be brief."}],
            "messages": [
                {"role": "user", "content": [{"type": "text", "text": "Where?"}]},
                {
                    "role": "assistant",
                    "content": [
                        {"type": "tool_use", "id": "c1", "name": "look", "input": {"order": "A-1"}}
                    ],
                },
                {
                    "role": "user",
                    "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "shipped"}],
                },
            ],
            "tools": [{"name": "look", "input_schema": SCHEMA}],
            "answer": "Shipped.",
        },
        {
            "instructions": "Be brief.",
            "messages": [
                {"role": "user", "content": [{"type": "input_text", "text": "Where?"}]},
                {"type": "function_call", "id": "fc", "call_id": "c1", "name": "look"}
                | {"arguments": '{"order": "A-1"}'},
                {"type": "function_call_output", "call_id": "c1", "output": "shipped"},
            ],
            "tools": [{"type": "function", "name": "look", "parameters": SCHEMA}],
            "answer": [
                {"role": "assistant", "content": [{"type": "output_text", "text": "Shipped."}]}
            ],
        },
        {
            "instructions": "Be brief.",
            "messages": [
                text("Where?"),
                {"role": "assistant", "parts": [ASKED]},
                {"role": "tool", "parts": [FOUND]},
            ],
            "tools": [{"name": "look", "inputSchema": SCHEMA}],
            "answer": text("Shipped.", "assistant"),
        },
    ],
    ids=["chat", "anthropic", "responses", "standard"],
)
def test_each_providers_shape_becomes_the_standard_one(captured, sent):
    with lusser.run("agent") as run:
        run.record_model("model", finish_reason="stop", **sent)

    asked, answered, instructions, tools = (content(captured, name) for name in CONTENT)
    assert [message["parts"] for message in asked] == [text("Where?")["parts"], [ASKED], [FOUND]]
    assert answered == [text("Shipped.", "assistant") | {"finish_reason": "stop"}]
    assert instructions == [{"type": "text", "content": "Be brief."}]
    assert tools == [{"type": "function", "name": "look", "parameters": SCHEMA}]


def test_an_image_keeps_only_its_address(captured):
    inline = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 9000}}
    linked = {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}
    with lusser.run("agent") as run:
        run.record_model("model", messages=[{"role": "user", "content": [inline, linked]}])

    assert content(captured, "input.messages")[0]["parts"] == [
        {"type": "blob", "modality": "image", "content": ""},
        {"type": "uri", "modality": "image", "uri": "https://example.com/a.png"},
    ]


def test_a_long_conversation_keeps_its_task_and_its_newest_messages(captured, monkeypatch):
    monkeypatch.setenv("LUSSER_MAX_CONTENT_BYTES", "1000")
    messages = [text(f"{n} " + "é" * 50) for n in range(30)]
    with lusser.run("agent") as run:
        run.record_model("model", messages=messages)
        run.record_model("model", messages=[*messages, text("é" * 5000)])

    for span in spans_of(captured, "chat"):
        assert len(span.attributes["gen_ai.input.messages"].encode()) <= 1000
    mark = text("…[truncated]", "system")
    assert content(captured, "input.messages", 0) == [messages[0], mark, *messages[-4:]]
    assert content(captured, "input.messages")[-1]["parts"][0]["content"].endswith("é…[truncated]")


def test_each_message_is_redacted_once_unless_it_changes(captured, monkeypatch):
    seen, redact = [], Redactor.value
    monkeypatch.setattr(Redactor, "value", lambda *args: seen.append(args[1]) or redact(*args))
    messages = []
    with lusser.run("agent") as run:
        for n in range(20):
            messages.append({"role": "user", "content": f"{n} {KEY}"})
            run.record_model("model", messages=messages)
        messages[0]["content"] = "changed"
        run.record_model("model", messages=messages)

    assert len(seen) == 21
    assert content(captured, "input.messages")[:2] == [text("changed"), text("1 [REDACTED]")]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("unlock", '{"door": "back", "code": "plum-71"}'),
        ("unlock", '{"door": "back", "cod": "plum-71"}'),
        ("unlock", '{"door": "back", "code": "plum-71'),
        ("unlok", '{"code": "plum-71"}'),
        ("traced_login", '{"word": "plum-71"}'),
    ],
)
def test_a_sensitive_argument_is_hidden_in_the_answer(captured, name, arguments):
    lusser.trace(name="traced_login", sensitive=["word"])(lambda word: None)
    with lusser.Executor([unlock]).run("agent") as run:
        run.record_model("model", answer=calling(name, arguments))

    assert content(captured, "output.messages")[0]["parts"][0]["name"] == name
    assert "plum" not in exported(captured)


def test_a_message_is_redacted_again_once_its_value_is_known_to_be_secret(captured):
    messages = [{"role": "user", "content": "Try plum-71."}]
    with lusser.Executor([unlock]).run("agent") as run:
        run.record_model("model", messages=messages, answer="Which door?")
        run.record_model("model", messages=messages, answer=calling("unlock", {"code": "plum-71"}))

    assert content(captured, "input.messages") == [text("Try [REDACTED].")]


def unlocking():
    replies = iter([Reply(calls=[ToolCall("unlock", {"door": "a", "code": "plum-71"})]), "Open."])
    return Agent("porter", lambda *_: next(replies), [unlock], instructions="Be brief.")


def test_the_agent_records_all_that_its_model_was_sent(captured):
    unlocking().run("Open it.")

    asked, answered, instructions, tools = (content(captured, name) for name in CONTENT)
    assert [message["role"] for message in asked] == ["user", "assistant", "tool"]
    assert asked[1]["parts"] == content(captured, "output.messages", 0)[0]["parts"]
    assert asked[2]["parts"][0]["response"] == "a opened with [REDACTED]"
    assert answered[0]["parts"] == [{"type": "text", "content": "Open."}]
    assert (instructions[0]["content"], tools[0]["name"]) == ("Be brief.", "unlock")
    assert "plum" not in exported(captured)


def test_switching_content_off_covers_all_of_it(captured, monkeypatch):
    monkeypatch.setenv("LUSSER_RECORD_CONTENT", "false")
    unlocking().run("Use plum-71.")

    recorded = {name for span in captured.spans for name in span.attributes}
    assert len(spans_of(captured, "chat")) == 2
    assert not recorded & {f"gen_ai.{name}" for name in (*CONTENT, "tool.call.result")}


def test_content_that_cannot_be_read_costs_only_itself(captured, caplog):
    with lusser.run("agent") as run:
        run.record_model("model", input_tokens=5, messages=[{"role": "user", "tool_calls": 7}])

    assert spans_of(captured, "chat")[0].attributes["gen_ai.usage.input_tokens"] == 5
    assert "in part" in caplog.text


def test_a_limit_that_is_no_size(captured, monkeypatch, caplog):
    with pytest.raises(lusser.LusserError, match="at least 512"):
        lusser.configure(max_content_bytes=0)
    monkeypatch.setenv("LUSSER_MAX_CONTENT_BYTES", "1 MB")

    assert result_of(captured, "a" * 5000) == "a" * 5000
    assert "LUSSER_MAX_CONTENT_BYTES='1 MB'" in caplog.text
