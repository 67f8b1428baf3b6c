import json

import lusser
from lusser.agent import Agent
from tests.tracer.agent.helpers import Script, call, together, told
from tests.tracer.stored import rows


def plan(*tools, **reason):
    return call("plan", steps=[{"tool": tool, "purpose": "why"} for tool in tools], **reason)


def test_a_plan_comes_first_and_is_not_a_step(way, shop):
    model = Script(plan("get_order"), call("get_order", order_id=7), "Done.")
    result = way.run(Agent("support", model, shop.tools, plan=True))

    assert [[*tools] for tools in model.offered[:2]] == [["plan"], ["get_order", "refund", "plan"]]
    assert "refund: Pay money back" in model.offered[0]["plan"]["description"]
    assert [row[1:] for row in told(result.run_id, "plan", "step")] == [
        (None, "1. get_order: why"),
        ("get_order", "Order 7 has shipped."),
    ]


def test_a_failed_step_calls_for_a_new_plan_and_the_trace_shows_both(shop):
    model = Script(
        *[plan("get_order", "refund"), call("get_order", order_id=404)],
        *[plan("refund"), call("get_order", order_id=7), "Done."],
    )
    result = Agent("support", model, shop.tools, plan=True).run("Help.")

    assert [*model.offered[2]] == ["plan"]
    assert [row[1:] for row in told(result.run_id, "plan")] == [
        (None, "1. get_order: why\n2. refund: why"),
        ("as carried out", "1. get_order: why (failed)\n2. refund: why (not done)"),
        ("step 1 failed (tool_error)", "1. refund: why"),
        ("as carried out", "1. refund: why (not done)\n2. get_order (not planned)"),
    ]
    echoes = [said["role"] for said in model.asked[-1] if "no such order" in json.dumps(said)]
    assert echoes == ["tool"]


def test_a_slip_is_repaired_under_the_same_plan(shop):
    model = Script(plan("get_order"), call("get_order"), call("get_order", order_id=7), "Done.")
    result = Agent("support", model, shop.tools, plan=True, max_replans=0).run("Help.")
    assert (result.status, len(told(result.run_id, "plan"))) == ("completed", 1)


def test_replans_are_bounded(shop):
    model = Script(*[plan("get_order", reason="It has shipped.")] * 9)
    result = Agent("support", model, shop.tools, plan=True, max_replans=2).run("Help.")

    assert (result.reason, len(model.asked)) == ("max_replans", 4)
    assert [row[1] for row in told(result.run_id, "plan")].count("It has shipped.") == 2


def test_nothing_runs_without_a_sound_plan(shop):
    look = call("get_order", order_id=7)
    model = Script(look, plan("teleport"), together(plan("get_order"), look), "Done.")
    result = Agent("support", model, shop.tools, plan=True).run("Help.")

    assert [step.failure for step in result.steps] == ["unknown_tool", "invalid_arguments", None]
    assert shop.ran == [("get_order", 7)]


def test_a_plan_outlasts_a_pause(shop):
    model = Script(plan("refund"), call("refund", order_id=7, amount=5), "Done.")
    agent = Agent("support", model, shop.tools, plan=True, confidence="stated")
    result = agent.run("Help.")
    lusser.Approvals().approve(result.approval_ids[0], by="maya")

    assert agent.resume(result.run_id).status == "completed"
    assert len(told(result.run_id, "plan")) == 1
    assert rows("select tool, status from steps") == [("refund", "ok")]
