"""A run's conversation, with each message once."""

import base64
import json
import random
import re

import pytest

from lusser_collector.derive import derive
from lusser_collector.otlp.decode import decode
from tests.collector.dialects.test_frameworks import CAPTURES, requests_in
from tests.collector.store.traces import agent, chat, encode, expanded, tool

PNG = base64.b64encode(bytes(range(256)) * 4).decode()
ROLES = {"s": "system", "u": "user", "a": "assistant"}


def said(short):
    """`u:hi` is the user saying hi."""
    return short if isinstance(short, dict) else {"role": ROLES[short[0]], "content": short[2:]}


def call(number, heard, answer=None, *, parent=1, system=None, **how):
    given = {
        "gen_ai.input.messages": heard and json.dumps([said(one) for one in heard]),
        "gen_ai.output.messages": answer and json.dumps([said(answer)]),
        "gen_ai.system_instructions": system,
    }
    return chat(100 + number, parent, 10 * number, more=given, **how)


def asks(*calls):
    parts = [{"type": "tool_call", "id": id, "name": name, "arguments": a} for id, name, a in calls]
    return {"role": "assistant", "parts": parts}


def replies(**results):
    parts = [{"type": "tool_call_response", "id": id, "response": r} for id, r in results.items()]
    return {"role": "tool", "parts": parts}


def derived(*spans, root=None):
    return derive(expanded(decode([encode(agent(1, None, 0, root), *spans)])))


def told(*spans, root=None):
    rows = derived(*spans, root=root).messages
    assert [row["position"] for row in rows] == list(range(1, len(rows) + 1))
    return [f"{row['role'][0]}:{row['content']}" for row in rows]


def turns(history, keep=None):
    """A call for each of the assistant's messages, which is sent the last `keep` before it."""
    ends = [at for at, one in enumerate(history) if one.startswith("a:")]
    return [call(at, history[:at][-keep if keep else 0 :], history[at]) for at in ends]


@pytest.mark.parametrize("keep", [None, 3, 5])
def test_words_that_are_said_twice_have_two_rows(keep):
    history = ["u:hi", "a:sure?", "u:yes", "a:really?", "u:yes", "a:sure?", "u:yes", "a:done"]
    assert told(*turns(history, keep)) == history


def test_a_conversation_of_equal_turns_is_whole():
    history = ["u:yes", "a:ok"] * 20
    assert told(*turns(history)) == history
    unanswered = [call(at, history[:at]) for at in range(1, 40, 2)]
    assert told(*unanswered) == history[:-1]


@pytest.mark.parametrize("seed", range(20))
def test_any_mix_of_retries_and_cut_histories_gives_the_conversation(seed):
    chance, history, calls = random.Random(seed), [], []
    for turn in range(12):
        history += chance.choices(["u:yes", "u:no"], k=chance.randint(1, 2))
        for error in [*["overloaded"] * chance.randint(0, 2), *[None] * chance.randint(1, 2)]:
            sent = history[-chance.choice([3, 6, 100]) :]
            calls.append(call(len(calls), sent, None if error else f"a:{turn}", error=error))
        history.append(f"a:{turn}")
    assert told(*calls) == history


def test_a_message_that_the_application_put_after_an_answer_is_kept():
    history = ["u:hi", "a:one", "a:a notice", "u:bye"]
    assert told(call(1, history[:1], "a:one"), call(2, history)) == history


def test_json_that_its_sender_cut_short_shows_no_bytes():
    cut = '[{"role": "user", "parts": [{"type": "blob", "mime_type": "image/png", "content": "'
    assert told(chat(2, 1, 1, more={"gen_ai.input.messages": cut + PNG[:1000]})) == [
        f"u:{cut}[binary]"
    ]


@pytest.mark.parametrize("capture", CAPTURES)
def test_a_real_framework_gives_each_message_once(capture, shared_data):
    requests = requests_in(shared_data / "frameworks" / capture)
    found = derive(expanded(decode([request.SerializeToString() for request in requests])))
    for run in found.runs:
        roles = "".join(row["role"][0] for row in found.messages if row["run_id"] == run["run_id"])
        assert re.fullmatch(f"s?u(at){{{run['total_steps']}}}a{{0,2}}", roles)


@pytest.mark.parametrize("form", ["Be kind.", '[{"type": "text", "content": "Be kind."}]'])
def test_the_system_prompt_is_given_once(form):
    first = call(1, ["u:hi"], "a:yes?", system=form)
    second = call(2, ["s:Be kind.", "u:hi", "a:yes?", "u:bye"], "a:bye", system=form)
    assert told(first, second) == ["s:Be kind.", "u:hi", "a:yes?", "u:bye", "a:bye"]


def test_a_retry_and_a_second_sample_add_only_what_is_new():
    assert told(
        call(1, ["u:hi"], error="overloaded"),
        call(2, ["u:hi"], "a:one"),
        call(3, ["u:hi"], "a:two"),
        call(4, ["u:hi"], "a:one"),
        call(5, ["u:hi", "a:two", "u:more"], "a:end"),
    ) == ["u:hi", "a:one", "a:two", "u:more", "a:end"]


def test_a_summary_is_a_message_and_what_it_keeps_is_not_repeated():
    assert told(
        *turns(["u:1", "a:2", "u:3", "a:4"]),
        call(5, ["u:1", "a:2", "u:3", "a:4", "u:5"], error="too long"),
        call(6, ["u:so far", "u:5"], "a:6"),
        call(7, ["u:so far", "u:5", "a:6", "u:7"], "a:8"),
        call(8, ["u:in short", "a:8", "u:9"], "a:10"),
    ) == [
        *("u:1", "a:2", "u:3", "a:4", "u:5", "u:so far", "a:6", "u:7", "a:8"),
        *("u:in short", "u:9", "a:10"),
    ]


def test_calls_are_shown_and_each_result_has_a_row():
    ask = asks(("x", "refund", {"order": "A-1"}), ("y", "refund", '{"order":"É"}'))
    assert told(
        call(1, ["u:hi"], ask),
        tool(2, 1, 12, "refund", more={"gen_ai.tool.call.id": "x"}),
        call(2, ["u:hi", ask, replies(x="ok", y="ok")], "a:done"),
        call(3, ["u:hi", ask, replies(x="[cleared]", y="[cleared]"), "a:done", "u:thanks"]),
    ) == [
        "u:hi",
        'a:refund({"order": "A-1"})\nrefund({"order": "É"})',
        *("t:ok", "t:ok", "a:done", "u:thanks"),
    ]


def test_a_result_that_no_model_read_comes_from_its_step():
    result = "long " * 1000
    spans = call(1, ["u:hi"], asks(("x", "search", {}))), tool(2, 1, 12, result=result)
    assert told(*spans) == ["u:hi", "a:search({})", f"t:{result}"]
    assert derived(*spans).steps[0]["result"] == result


def test_a_sub_agent_speaks_between_the_call_and_its_result():
    ask = asks(("x", "research", {}))
    assert told(
        call(1, ["u:hi"], ask, system="Lead."),
        tool(2, 1, 15, "research", result="found", lasts=20),
        agent(3, 2, 16, lasts=18),
        call(2, ["u:look"], "a:where?", parent=3, system="Search."),
        call(3, ["u:look", "a:where?", "u:here"], "a:found", parent=3, system="Search."),
        call(4, ["u:hi", ask, replies(x="found")], "a:done", system="Lead."),
    ) == [
        *("s:Lead.", "u:hi", "a:research({})"),
        *("s:Search.", "u:look", "a:where?", "u:here", "a:found"),
        *("t:found", "a:done"),
    ]


@pytest.mark.parametrize("calls", [[], [chat(5, 1, 1)]])
def test_a_run_with_no_recorded_request_has_its_input_and_output(calls):
    root = {"lusser.input": "hi", "lusser.output": "bye"}
    assert told(tool(2, 1, 12), *calls, root=root) == ["u:hi", "a:bye"]


@pytest.mark.parametrize(
    "part",
    [
        {"type": "blob", "modality": "image", "mime_type": "image/png", "content": PNG},
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}},
        {"type": "input_image", "image_url": f"data:image/png;base64,{PNG}"},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}},
        {"type": "image", "mimeType": "image/png", "data": PNG},
        {"type": "file", "mediaType": "image/png", "data": PNG},
        {"image": {"format": "png", "source": {"bytes": PNG}}},
        {"inline_data": {"mime_type": "image/png", "data": PNG}},
    ],
)
def test_an_image_is_a_note(part):
    parts = [{"type": "text", "text": "see"}, part]
    heard = [{"role": "user", "content": parts}, asks(("x", "look", {})), replies(x=parts)]
    assert told(call(1, heard)) == ["u:see\n[image/png]", "a:look({})", "t:see\n[image/png]"]


def test_a_result_that_only_describes_a_file_is_kept_as_it_was():
    result = '[{"type": "file",  "mime_type": "text/plain", "content": "hello"}]'
    assert told(call(1, [replies(x=result)])) == [f"t:{result}"]


def test_a_run_that_cannot_be_read_is_named(monkeypatch):
    def broken(run):
        raise ValueError("two\nlines")

    monkeypatch.setattr("lusser_collector.derive.step_rows", broken)
    found = derived()
    assert (found.runs, list(found.failed.values())) == ([], ["ValueError: two lines"])
