"""Approvals and once-only effects through the proxy, across runs and restarts."""

import asyncio

import pytest

import lusser
from lusser.ledger import maintenance, open_ledger, repeats
from lusser.testing import capture, fake_clock
from lusser_cli.deciding import how_to_resume
from tests.tracer.integrations.proxy.harness import (
    UNASKED,
    Server,
    asynchronous,
    failure_of,
    guarded,
    request_for_approval,
    text_of,
    text_result,
    traced,
    until,
)

HOUR = 3600
WAITS, REPLAYED = "waits for a person's approval", "already made"


async def approve():
    return lusser.Approvals().approve((await request_for_approval()).id, by="maria")


@asynchronous
async def test_a_held_call_reports_progress_and_runs_when_it_is_approved():
    async with guarded(server := Server(), wait=600) as client:
        id = client.begin("refund", _meta={"progressToken": "p"})
        progress = (await until(lambda: client.messages))[0]["params"]
        assert text_of(await client.call("look_up")) == "call 1"  # Other calls go on.
        request = await approve()
        assert text_of(await client.response(id)) == "call 2"

    assert progress["progressToken"] == "p"
    assert f"lusser approve {request.id}" in progress["message"]
    assert server.calls[1]["params"]["arguments"] == request.arguments == {"order": "A-1"}


@asynchronous
async def test_an_approval_serves_one_call_with_its_arguments_on_its_server():
    async with guarded(server := Server(), wait=0.01) as client:
        told = text_of(await client.call("refund"))
        assert (await approve()).id in told
        assert WAITS in text_of(await client.call("refund", "B-2"))
        async with guarded(other := Server(), server_id="other shop") as stranger:
            assert WAITS in text_of(await stranger.call("refund"))
        assert text_of(await client.call("refund")) == "call 1"
        again = text_of(await client.call("refund"))

    assert again.startswith("call 1\n") and REPLAYED in again
    assert (len(server.calls), other.calls) == (1, [])


@pytest.mark.parametrize("later", ["restart", "pause", "trace"])
@pytest.mark.parametrize("approved", [True, False])
@asynchronous
async def test_the_repeat_picks_up_the_decision_from_another_run(later, approved):
    server, first, second = Server(), *([traced(1), traced(2)] if later == "trace" else [{}, {}])
    with fake_clock() as clock:
        async with guarded(server) as client:
            await client.call("refund", **first)
            decide = lusser.Approvals().approve if approved else lusser.Approvals().reject
            decide((await request_for_approval()).id, by="maria", reason="It is Friday.")
            clock.advance(0 if later == "trace" else 5 * HOUR)
            if later != "restart":
                answers = [await client.call("refund", **second) for _ in range(2)]
        if later == "restart":
            async with guarded(server) as client:
                answers = [await client.call("refund") for _ in range(2)]

    assert all(("call 1" if approved else "It is Friday.") in text_of(it) for it in answers)
    assert len(server.calls) == approved
    assert len(lusser.Approvals().list(all=True)) == 1


@asynchronous
async def test_an_answered_call_is_a_new_one_only_in_a_new_stretch_or_trace():
    server = Server()
    with fake_clock() as clock:
        async with guarded(server, UNASKED) as client:
            await client.call("refund")
        async with guarded(server, UNASKED) as client:
            assert REPLAYED in text_of(await client.call("refund"))
            clock.advance(HOUR)
            assert text_of(await client.call("refund")) == "call 2"
            assert text_of(await client.call("refund", **traced(1))) == "call 3"


@asynchronous
async def test_a_custom_key_spans_runs():
    async with guarded(server := Server(), f'{UNASKED}\nidempotency_key = "order"') as client:
        await client.call("refund", **traced(1))
        assert REPLAYED in text_of(await client.call("refund", **traced(2)))
        other = await client.call("refund", arguments={"order": "A-1", "pin": "1"})

    assert (failure_of(other), len(server.calls)) == ("idempotency_conflict", 1)


@asynchronous
async def test_a_custom_key_belongs_to_one_agent_whatever_its_command():
    servers = Server(), Server(), Server()
    for number, (server, agent) in enumerate(
        zip(servers, ["staging", "live", "live"], strict=True)
    ):
        rules = f'agent = "{agent}"\n{UNASKED}\nidempotency_key = "order"'
        async with guarded(server, rules, server_id=f"shop {number}") as client:
            await client.call("refund")

    assert [len(server.calls) for server in servers] == [1, 1, 0]


@asynchronous
async def test_a_role_alone_makes_a_tool_wait_and_the_hint_is_for_a_proxy():
    async with guarded(Server(), '[tools.look_up]\napprover_role = "boss"') as client:
        assert WAITS in text_of(await client.call("look_up"))
        request = await request_for_approval()

    assert request.role == "boss"
    assert "`lusser guard` still holds it" in how_to_resume(request, None)


@asynchronous
async def test_identical_calls_at_once_have_one_effect():
    async with guarded(server := Server(), wait=600) as client:
        ids = [client.begin("refund") for _ in range(4)]
        await approve()
        answers = [text_of(await client.response(id)) for id in ids]

    assert len(server.calls) == 1
    assert sum(REPLAYED in answer for answer in answers) == 3


@asynchronous
async def test_a_call_cancelled_while_it_is_held_keeps_its_request_and_does_not_run():
    with capture() as seen:
        async with guarded(server := Server(), wait=600) as client:
            id = client.begin("refund", _meta={"progressToken": 1})
            await until(lambda: client.received)
            client.say({"method": "notifications/cancelled", "params": {"requestId": id}})
            await until(lambda: seen.steps)
            await approve()
            assert not server.calls
            assert text_of(await client.call("refund")) == "call 1"

    assert [(step.step, step.status) for step in seen.steps] == [(1, "waiting"), (1, "ok")]
    assert not [message for message in client.messages if message.get("id") == id]


@pytest.mark.parametrize("happened", [True, False])
@asynchronous
async def test_a_server_that_dies_in_the_call_is_an_unknown_outcome_until_it_is_settled(happened):
    with fake_clock() as clock:
        async with guarded(server := Server(None), UNASKED) as client:
            id = client.begin("refund")
            await until(lambda: server.calls)
            server.lines.put_nowait(b"")
            assert failure_of(await client.response(id)) == "outcome_unknown"
            await client.serving
        async with guarded(server, UNASKED) as client:
            assert "may or may not" in text_of(await client.call("refund", "B-2"))
            clock.advance(72 * HOUR)
            unknown = await request_for_approval()
            assert unknown.id in text_of(await client.call("refund"))
            assert len(server.calls) == 1
            lusser.Approvals().settle(unknown.id, happened=happened, by="maria", result="paid")
            clock.advance(HOUR)
            assert ("paid" if happened else "call 2") in text_of(await client.call("refund"))


@asynchronous
async def test_an_error_of_an_irreversible_tool_is_shown_and_its_outcome_is_unknown():
    failed = {"result": text_result("The bank did not answer.") | {"isError": True}}
    async with guarded(Server(failed), UNASKED) as client:
        response = await client.call("refund")

    assert text_of(response).startswith("The bank did not answer.")
    assert failure_of(response) == "outcome_unknown"


@asynchronous
async def test_a_timeout_cancels_the_request_and_leaves_the_outcome_unknown():
    async with guarded(server := Server(None), f"{UNASKED}\ntimeout = 0.05") as client:
        assert failure_of(await client.call("refund")) == "outcome_unknown"

    assert [it.get("method") for it in server.received[1:]] in (
        ["tools/call", "notifications/cancelled"],
        [],  # On a very slow machine, the time is up before the call is sent.
    )


@asynchronous
async def test_a_question_of_the_server_continues_the_same_approved_step():
    question = {"result": {"resultType": "input_required", "requestState": "s"}}
    answer = {"requestState": "s", "inputResponses": {"sure": {"action": "accept"}}}
    async with guarded(server := Server(question), wait=600) as client:
        id = client.begin("refund")
        await approve()
        assert (await client.response(id))["result"] == question["result"]
        changed = await client.call("refund", 7, **answer)
        assert text_of(await client.call("refund", **answer)) == "call 2"

    assert failure_of(changed) == "invalid_arguments"
    assert server.calls[1]["params"].items() >= answer.items()
    assert [request.state for request in lusser.Approvals().list(all=True)] == ["done"]


@asynchronous
async def test_a_request_for_a_task_gets_an_error_while_it_waits_and_then_one_task():
    created = {"result": {"task": {"taskId": "t", "status": "working"}}}
    async with guarded(server := Server(created)) as client:
        assert WAITS in (await client.call("refund", task={}))["error"]["message"]
        await approve()
        answers = [(await client.call("refund", task={}))["result"] for _ in range(2)]

    assert answers == [created["result"]] * 2
    assert len(server.calls) == 1


@pytest.mark.parametrize("broken", ["file", "location", "lusser"])
@asynchronous
async def test_a_guarded_call_is_refused_when_lusser_or_its_ledger_breaks(
    broken, tmp_path, monkeypatch
):
    (tmp_path / "ledger").write_text("This is no database. " * 100)
    if broken == "lusser":
        monkeypatch.setattr(repeats, "find", lambda *_: 1 / 0)
    else:
        location = str(tmp_path / "ledger") if broken == "file" else "mysql://ledger"
        monkeypatch.setenv("LUSSER_LEDGER", location)
    async with guarded(server := Server(), UNASKED) as client:
        assert "could not be made" in text_of(await client.call("refund"))
        assert not server.calls
        assert text_of(await client.call("look_up")) == "call 1"


@asynchronous
async def test_a_week_of_calls_meets_no_hard_stop():
    with capture() as seen, fake_clock() as clock:
        async with guarded(Server(), "idle_timeout = 7200\n[budget]\nmax_calls = 3") as client:
            for _ in range(7 * 24 * 2):
                await client.call("look_up")
                client.received.clear()
                clock.advance(HOUR / 2)

    assert [step.failure for step in seen.steps] == [None] * 7 * 24 * 2


@asynchronous
async def test_without_a_budget_one_stretch_has_no_limit():
    with capture() as seen:
        async with guarded(Server()) as client:
            await asyncio.gather(*(client.call("look_up") for _ in range(120)))

    assert [step.ok for step in seen.steps] == [True] * 120
    assert len({step.run_id for step in seen.steps}) == 1


@asynchronous
async def test_a_budget_stops_the_run_and_calls_after_the_stop_do_not_prolong_it():
    with fake_clock() as clock:
        async with guarded(Server(), "[budget]\nmax_calls = 1") as client:
            answers = []
            for _ in range(4):
                answers.append(text_of(await client.call("look_up")))
                clock.advance(120)

    assert ["max_calls" in answer for answer in answers] == [False, True, True, False]


@asynchronous
async def test_an_idle_run_ends_at_its_last_call_and_can_be_pruned():
    with capture() as seen, fake_clock() as clock:
        async with guarded(Server(), UNASKED) as client:
            await client.call("refund")
            clock.advance(HOUR)
            (run,) = await until(lambda: [it for it in seen.spans if "invoke_agent" in it.name])
        assert maintenance.forget(open_ledger()) == 1

    assert run.attributes["lusser.run.ending"] == "completed"
    assert run.end_time - run.start_time < 300e9
