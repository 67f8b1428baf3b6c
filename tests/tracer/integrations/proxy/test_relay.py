import json

import pytest

from lusser.errors import UsageError
from lusser.testing import capture
from tests.tracer.integrations.proxy.harness import (
    ORDER,
    Server,
    asynchronous,
    failure_of,
    guarded,
    text_of,
    text_result,
    traced,
    until,
)


@asynchronous
async def test_what_is_not_a_tool_call_passes_unchanged_both_ways():
    sent = [
        {"jsonrpc": "2.0", "id": 1, "method": "future/thing", "params": {"a": [None, 10**30]}},
        {"jsonrpc": "2.0", "id": "s-1", "result": {"roots": [], "text": "é\ud83d"}},
        {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}},
    ]
    line = b'{ "jsonrpc": "2.0", "id": 1, "method": "roots/list", "params": {"n": 1.50} }\r\n'
    async with guarded(server := Server()) as client:
        for message in sent:
            client.say(message)
        server.lines.put_nowait(line)
        await until(lambda: client.received and len(server.received) == 3)

    assert (server.received, client.received) == (sent, [line])


@pytest.mark.parametrize(
    "answer",
    [
        {"result": {"content": [{"type": "hologram"}], "structuredContent": None, "new": 1}},
        {"result": text_result("No such order.") | {"isError": True}},
        {"error": {"code": -32603, "message": "Broken.", "data": [1]}},
    ],
)
@asynchronous
async def test_the_servers_answer_to_a_call_is_unchanged(answer):
    async with guarded(Server(answer)) as client:
        assert await client.call("look_up") == {"jsonrpc": "2.0", "id": 1} | answer


@pytest.mark.parametrize(
    "line",
    [
        '[{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"refund"}}]',
        '{"jsonrpc":"2.0","method":"tools/call","params":{"name":"refund"}}',
        '{"jsonrpc":"2.0","id":null,"method":"tools/call","params":{"name":"refund"}}',
        '{"jsonrpc":"2.0","id":1.5,"method":"tools/call","params":{"name":"refund"}}',
        '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":["refund"],"result":{}}',
        '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":["refund"]}}',
        '{"jsonrpc":"2.0","id":1,"method":"tools/call","method":"ping"}',
        '{"jsonrpc":"2.0","id":1,"method":"ping","Method":"tools/call"}',
        '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"refund"',
        pytest.param("[" * 100_000, id="deep"),
    ],
)
@asynchronous
async def test_a_malformed_call_never_reaches_the_server_and_the_session_goes_on(line):
    async with guarded(server := Server()) as client:
        client.lines.put_nowait(line.encode())
        client.say({"id": "after", "method": "tools/list"})
        assert "result" in await client.response("after")

    assert "tools/call" not in json.dumps(server.received)


@asynchronous
async def test_invalid_unknown_denied_and_looping_calls_are_refused():
    server = Server(*[{"result": text_result("the same")}] * 2)
    async with guarded(server, 'deny = ["refund"]') as client:
        listed = (await client.list_tools())["result"]["tools"]
        refused = [await client.call(*call) for call in (["look_up", 7], ["nap"], ["refund"])]
        repeats = [await client.call("look_up") for _ in range(3)]

    assert [tool["name"] for tool in listed] == ["look_up"]
    assert [*map(failure_of, [*refused, repeats[2]])] == [
        *("invalid_arguments", "unknown_tool", "permission_denied", "loop")
    ]
    assert len(server.calls) == 2


@asynchronous
async def test_a_new_or_changed_tool_is_guarded_as_it_now_is():
    async with guarded(server := Server(), 'allow = ["look_up", "refund"]') as client:
        assert text_of(await client.call("look_up")) == "call 1"
        server.tools[0] = server.tools[0] | {"annotations": {"readOnlyHint": False}}
        server.say({"method": "notifications/tools/list_changed"})
        await until(lambda: len(client.received) == 2)
        assert "waits for a person" in text_of(await client.call("look_up", "B-2"))
        server.tools.append({"name": "unannounced", "inputSchema": ORDER})
        assert failure_of(await client.call("unannounced")) == "permission_denied"


@pytest.mark.parametrize(
    ("rules", "told"),
    [
        ("[tools.refnud]\nirreversible = true", "Did you mean 'refund'"),
        ('deny = ["refunds"]', "Did you mean 'refund'"),
        ('[tools.refund]\nidempotency_key = "ordr"', "Did you mean 'order'"),
        ('[tools.refund]\nsensitive = ["pinn"]', "Did you mean 'pin'"),
        ('[tools.refund]\nsensitive = ["code"]', "'code', which the tool 'refund' lacks"),
    ],
)
@asynchronous
async def test_a_misspelt_name_ends_the_proxy_before_any_call(rules, told):
    with pytest.raises(UsageError, match=told):
        async with guarded(server := Server(), rules) as client:
            response = await client.call("look_up")

    assert told in response["error"]["message"]
    assert not server.calls


@asynchronous
async def test_a_malformed_tool_is_refused_and_the_others_work(caplog):
    server = Server()
    server.tools.append({"name": "broken"})
    async with guarded(server) as client:
        assert failure_of(await client.call("broken")) == "unknown_tool"
        assert text_of(await client.call("look_up")) == "call 1"

    assert "'broken' is not valid" in caplog.text


@asynchronous
async def test_an_optional_tool_has_its_rules_when_it_appears():
    rules = "[tools.late]\noptional = true\nirreversible = true"
    async with guarded(server := Server(), rules) as client:
        await client.list_tools()
        server.tools.append({"name": "late", "inputSchema": ORDER})
        assert "waits for a person" in text_of(await client.call("late"))


@asynchronous
async def test_a_cancellation_reaches_the_server_and_a_late_answer_is_dropped():
    async with guarded(server := Server(None)) as client:
        id = client.begin("look_up")
        (call,) = await until(lambda: server.calls)
        client.say(
            {"method": "notifications/cancelled", "params": {"requestId": id, "reason": "Esc"}}
        )
        await until(lambda: server.received[-1] is not call)
        assert server.received[-1]["params"] == {"requestId": call["id"], "reason": "Esc"}
        server.say({"id": call["id"], "result": text_result("late")})
        await client.call("look_up", "B-2")

    assert [*map(text_of, client.messages)] == ["call 2"]


@asynchronous
async def test_a_call_is_answered_after_the_client_has_closed_its_input():
    async with guarded(Server(), wait=600) as client:
        ids = [client.begin("look_up"), client.begin("refund")]
        client.lines.put_nowait(b"")
        await client.serving
        plain, held = [text_of(await client.response(id)) for id in ids]

    assert plain == "call 1"
    assert "waits for a person" in held


@asynchronous
async def test_each_call_is_a_span_in_the_clients_trace_and_the_servers_parent():
    with capture() as seen:
        async with guarded(server := Server(), '[tools.look_up]\nsensitive = "pin"') as client:
            await client.call("look_up", arguments={"pin": "sesame"}, **traced(7))
            await client.call("look_up", "B-2", **traced(7))
            await client.call("look_up", **traced(8))
            await client.call("look_up", _meta={"traceparent": 5})

    first, second, third, fourth = (it for it in seen.spans if it.name == "execute_tool look_up")
    assert [(it.context.trace_id, it.parent.span_id) for it in (first, third)] == [(7, 7), (8, 8)]
    run_ids = [it.attributes["lusser.run.id"] for it in (first, second, third, fourth)]
    assert run_ids[0] == run_ids[1] and len(set(run_ids)) == 3
    assert run_ids == [step.run_id for step in seen.steps]
    sent = server.calls[0]["params"]
    assert f"-{first.context.span_id:016x}-" in sent["_meta"]["traceparent"]
    assert sent["arguments"] == {"pin": "sesame"}
    assert "sesame" not in str(dict(first.attributes))


@asynchronous
async def test_a_fallback_fits_the_tools_output_schema():
    server = Server({"error": {"code": -32603, "message": "Down."}})
    server.tools[0] = server.tools[0] | {"outputSchema": {"type": "object"}}
    async with guarded(server, "[tools.look_up]\nfallback = { stock = 0 }") as client:
        response = await client.call("look_up")

    assert response["result"]["structuredContent"] == {"stock": 0}
    assert "fallback" in text_of(response)
