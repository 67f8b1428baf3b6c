import threading

import pytest

import lusser
from lusser import Budget, Executor, Policy, Principal
from lusser.agent import Agent
from tests.tracer.agent.helpers import Script, Shop, call, together, told
from tests.tracer.stored import rows

ASK = call("orders", request="See to order 7.")
LOOK, REFUND = call("get_order", order_id=7), call("refund", order_id=7, amount=30)
ANA = Principal("ana", ["support"])


def desk(model, tools, name="orders", **options):
    return Agent(name, model, tools, **options).as_tool("Handles orders and their refunds.")


def test_a_sub_agent_nests_in_the_run_and_each_sees_only_its_own_tools(way, shop):
    outer, inner = Script(ASK, LOOK, "It has shipped."), Script(LOOK, "Shipped.")
    result = way.run(Agent("front", outer, [desk(inner, shop.tools)]))

    assert ([*outer.offered[0]], [*inner.offered[0]]) == (["orders"], ["get_order", "refund"])
    assert inner.asked[0] == [{"role": "user", "content": "See to order 7."}]
    assert outer.asked[1][-1]["content"] == "Shipped."
    assert result.steps[-1].failure == "unknown_tool"
    assert rows("select agent, outcome, total_steps from runs") == [("front", "completed", 3)]
    depths = [row[:2] for row in told(result.run_id, "step")]
    assert depths == [(1, "orders"), (2, "get_order"), (1, "get_order")]


@pytest.mark.parametrize("limit", [{"max_calls": 3}, {"max_turns": 3}])
def test_the_budget_is_shared(way, shop, limit):
    inner = Script(*(call("get_order", order_id=n) for n in range(9)))
    result = way.run(Agent("front", Script(ASK), [desk(inner, shop.tools)]), budget=Budget(**limit))
    assert ([result.reason], len(shop.ran)) == ([*limit], 2)


def test_the_deadline_is_shared(way, shop):
    release = threading.Event()
    agent = Agent("front", Script(ASK), [desk(Script(release.wait), shop.tools)])
    try:
        assert way.run(agent, budget=Budget(timeout=0.3)).reason == "timeout"
    finally:
        release.set()


def at_most(most):
    return lambda arguments: arguments["order_id"] <= most


@pytest.mark.parametrize(
    ("callers", "own", "allowed"),
    [
        (False, None, False),
        (False, True, False),
        (True, False, False),
        (None, False, False),
        (at_most(5), at_most(9), False),
        (at_most(9), at_most(5), False),
        (at_most(5), None, False),
        (at_most(9), at_most(9), True),
        (True, None, True),
        (None, True, True),
    ],
)
def test_every_policy_on_the_way_must_grant_a_call(way, shop, callers, own, allowed):
    def policy(grant, *others):
        grants = {"get_order": grant} | dict.fromkeys(others, True)
        return None if grant is None else Policy({"support": grants})

    inner = desk(Script(LOOK, "Done."), Executor(shop.tools, policy=policy(own)))
    middle = desk(Script(ASK, "Done."), [inner], "middle")
    executor = Executor([middle], policy=policy(callers, "middle", "orders"))
    outer = Script(call("middle", request="Go on."), "Done.")
    result = way.run(Agent("front", outer, executor), principal=ANA)

    assert result.steps[0].failure == (None if allowed else "permission_denied")
    assert bool(shop.ran) is allowed


def test_a_sub_agent_waits_for_its_callers_approver_and_resumes_where_it_was(way, shop):
    def front(outer, inner):
        lenient = Executor(shop.tools, approver=lambda _: True)
        return Agent("front", outer, [desk(inner, lenient)])

    result = way.run(front(Script(ASK), Script(LOOK, REFUND)))
    assert (result.status, shop.ran) == ("waiting", [("get_order", 7)])
    assert way.resume(front(Script(), Script()), result.run_id).status == "waiting"
    assert rows("select outcome from runs") == [("waiting",)]
    lusser.Approvals().approve(*result.approval_ids, by="maya")

    result = way.resume(front(Script("All done."), Script("Refunded.")), result.run_id)
    assert (result.output, shop.ran[1:]) == ("All done.", [("refund", 7, 30)])
    assert rows("select tool, status from steps order by step") == [
        ("orders", "ok"),
        ("get_order", "ok"),
        ("refund", "ok"),
    ]
    assert rows("select outcome, flagged from runs") == [("completed", False)]


def test_asking_after_a_waiting_sub_agent_costs_nothing(way, shop):
    agent = Agent("front", Script(ASK, "Done."), [desk(Script(REFUND, "Refunded."), shop.tools)])
    first = way.run(agent, budget=Budget(max_calls=2, max_same_call=1))
    for _ in range(4):
        assert way.resume(agent, first.run_id).approval_ids == first.approval_ids
    lusser.Approvals().approve(*first.approval_ids, by="maya")
    assert way.resume(agent, first.run_id).output == "Done."


def test_of_two_that_resume_inside_a_sub_agent_only_one_acts(way, shop):
    def front(outer, inner):
        return Agent("front", outer, [desk(inner, shop.tools)])

    result = way.run(front(Script(ASK), Script(REFUND)))
    lusser.Approvals().approve(*result.approval_ids, by="maya")

    def meanwhile():
        front(Script("Quick."), Script("Refunded.")).resume(result.run_id)
        return LOOK

    slow = Script("Slow.")
    with pytest.raises(lusser.LusserError, match="resumed elsewhere"):
        way.resume(front(slow, Script(meanwhile)), result.run_id)
    assert (shop.ran, slow.asked) == ([("refund", 7, 30)], [])
    assert rows("select outcome, output from runs") == [("completed", "Quick.")]


@pytest.mark.parametrize(("outer_says", "output"), [(None, "Quick."), ("Last.", "Last.")])
def test_a_run_that_is_finished_inside_itself_keeps_its_last_word(outer_says, output):
    with lusser.run("front", run_id="ticket") as outer:
        with lusser.run("front", run_id="ticket") as inner:
            inner.finish(success=True, output="Quick.")
        if outer_says:
            outer.finish(output=outer_says)

    assert rows("select output, verified from runs") == [(output, True)]


@pytest.mark.parametrize(
    ("last", "options", "why"),
    [
        (together(call("refund")), {"max_repairs": 0}, "max_repairs"),
        (RuntimeError(), {}, "its model failed"),
        ("Done.", {"verifier": lambda _: False}, "did not pass"),
    ],
)
def test_a_sub_agent_that_fails_is_one_failed_call(way, shop, last, options, why):
    outer = Script(ASK, "Sorry.")
    result = way.run(Agent("front", outer, [desk(Script(LOOK, last), shop.tools, **options)]))

    assert result.status == "completed"
    assert why in outer.last_result()["message"]
    assert "did run: get_order" in outer.last_result()["message"]


def test_it_is_a_tool_for_any_executor(shop):
    tool = desk(Script(LOOK, "Shipped."), shop.tools)
    with Executor([tool]).run("front") as run:
        assert run.call("orders", {"request": "Look."}).value == "Shipped."
    assert rows("select total_steps from runs") == [(2,)]
    with pytest.raises(lusser.LusserError, match="outside a run"):
        tool("Look.")


def test_one_name_means_one_tool(shop):
    Agent("front", Script(), [shop.refund, desk(Script(), shop.tools)])
    with pytest.raises(lusser.LusserError, match="named 'refund'"):
        Agent("front", Script(), [Shop().refund, desk(Script(), shop.tools)])
