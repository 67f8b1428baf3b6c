import subprocess
import sys
from contextlib import suppress

import pytest

import lusser
from lusser import Budget, Principal, testing
from lusser.agent import Agent, ModelError
from lusser.ledger import maintenance as upkeep
from lusser.ledger import open_ledger
from tests.tracer.agent.helpers import Script, Shop, call, together
from tests.tracer.executor.conftest import postgres, postgres_cluster, postgres_server  # noqa: F401
from tests.tracer.stored import rows

REFUND = call("refund", order_id=7, amount=30)


def paused(way, shop, **options):
    model = Script(together(REFUND, call("get_order", order_id=7)))
    result = way.run(Agent("support", model, shop.tools), **options)
    assert (result.status, shop.ran) == ("waiting", [("get_order", 7)])
    return result


def approve(result):
    for id in result.approval_ids:
        lusser.Approvals().approve(id, by="maya")


def kept():
    ledger = open_ledger()
    with ledger.transaction():
        return repr(ledger.rows("select * from lusser_conversations"))


def test_it_resumes_in_another_process(way, shop):
    result = paused(way, shop, task="case-1", principal=Principal("ana", ["support"]))
    assert rows("select outcome from runs") == [("waiting",)]
    approve(result)
    program = f"""
from lusser.agent import Agent
from tests.tracer.agent.helpers import Script, Shop
shop, model = Shop(), Script("Refunded 30.")
result = Agent("support", model, shop.tools).resume({result.run_id!r})
print(result.output, shop.ran, [message["content"] for message in model.asked[0]])
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)

    seen = ["Help.", None, "Refunded.", "Order 7 has shipped."]
    assert printed == f"Refunded 30. [('refund', 7, 30)] {seen}\n"
    assert rows("select outcome, task, principal, total_steps, flagged from runs") == [
        ("completed", "case-1", "ana", 2, False)
    ]


@pytest.mark.slow
def test_postgresql_keeps_the_conversation(way, shop, monkeypatch, postgres):  # noqa: F811
    monkeypatch.setenv("LUSSER_LEDGER", postgres)
    result = paused(way, shop)
    approve(result)
    agent = Agent("support", Script("Refunded \0."), shop.tools)
    assert [way.resume(agent, result.run_id).output for _ in "12"] == ["Refunded \0."] * 2
    assert shop.ran[1:] == [("refund", 7, 30)]


def test_an_approved_call_is_denied_once_the_role_is_gone(way, shop):
    executor = lusser.Executor(shop.tools, policy=lusser.Policy({"support": ["refund"]}))
    agent = Agent("support", Script(REFUND, "I may not."), executor)
    result = way.run(agent, principal=Principal("ana", ["support"]))
    approve(result)
    result = way.resume(agent, result.run_id, principal=Principal("ana"))
    assert (result.status, shop.ran) == ("completed", [])
    assert rows("select failure from steps") == [("permission_denied",)]
    assert rows("select outcome from runs") == [("completed",)]


def test_resuming_early_or_again_costs_nothing(way, shop):
    first, model = paused(way, shop, budget=Budget(max_calls=2)), Script("Refunded.")
    agent = Agent("support", model, shop.tools, verifier=lambda _: True)
    for _ in range(3):
        assert way.resume(agent, first.run_id).approval_ids == first.approval_ids
    assert model.asked == []
    approve(first)
    for _ in range(2):
        result = way.resume(agent, first.run_id)
        assert (result.status, result.output, result.success) == ("completed", "Refunded.", True)
    assert shop.ran == [("get_order", 7), ("refund", 7, 30)]


def test_a_rejection_is_told_to_the_model_and_is_not_its_mistake(way, shop):
    result, model = paused(way, shop), Script("It was declined.")
    lusser.Approvals().reject(result.approval_ids[0], by="maya", reason="Too much.")
    result = way.resume(Agent("support", model, shop.tools, max_repairs=0), result.run_id)
    assert "Too much." in model.asked[0][2]["content"]
    assert (result.status, len(shop.ran)) == ("completed", 1)


def test_the_budget_spans_the_pause(way, shop):
    result = paused(way, shop, budget=Budget(max_turns=1))
    approve(result)
    assert way.resume(Agent("support", Script(), shop.tools), result.run_id).reason == "max_turns"


def test_a_call_that_the_executor_resumed_is_not_made_again(way, shop):
    result, agent = paused(way, shop), Agent("support", Script("Done."), shop.tools)
    approve(result)
    agent.executor.resume(result.approval_ids[0])
    assert way.resume(agent, result.run_id).steps[0].replayed
    assert shop.ran.count(("refund", 7, 30)) == 1


def test_a_run_whose_model_failed_can_be_taken_up(way, shop):
    result = paused(way, shop)
    approve(result)
    agent = Agent("support", Script(RuntimeError(), "Done."), shop.tools)
    with pytest.raises(ModelError):
        way.resume(agent, result.run_id)
    assert way.resume(agent, result.run_id).status == "completed"
    assert (len(shop.ran), rows("select outcome from runs")) == (2, [("completed",)])


def test_a_turn_that_was_interrupted_is_not_decided_afresh(shop):
    @lusser.tool(safe_to_retry=True)
    def notify() -> str:
        """Tell the customer what happened."""
        return "Told."

    tools = [shop.refund, testing.inject(notify, KeyboardInterrupt())]
    executor = lusser.Executor(tools, approver=lambda _: True)
    agent = Agent("support", Script(together(REFUND, call("notify")), "Done."), executor)
    with suppress(KeyboardInterrupt):
        agent.run("Help.", run_id="ticket-1")
    result = agent.run("Help.", run_id="ticket-1")
    assert [(step.ok, step.replayed) for step in result.steps] == [(True, True), (True, False)]
    assert shop.ran == [("refund", 7, 30)]


def test_of_two_that_resume_only_one_acts(way, shop):
    result = paused(way, shop)
    approve(result)

    def meanwhile():
        quick = Script(call("get_order", order_id=1), "Quick.")
        Agent("support", quick, shop.tools).resume(result.run_id)
        return call("get_order", order_id=2)

    slow = Agent("support", Script(meanwhile), shop.tools)
    with pytest.raises(lusser.LusserError, match="resumed elsewhere"):
        way.resume(slow, result.run_id)
    assert shop.ran == [("get_order", 7), ("refund", 7, 30), ("get_order", 1)]
    assert way.resume(slow, result.run_id).output == "Quick."
    assert rows("select outcome from runs") == [("completed",)]


def test_a_run_is_not_handed_to_another_request_agent_or_principal(way, shop):
    paused(way, shop, run_id="ticket-1", principal="ana")
    agent = Agent("support", Script(), shop.tools)
    with pytest.raises(lusser.LusserError, match="another request"):
        way.run(agent, "Something else.", run_id="ticket-1", principal="ana")
    with pytest.raises(lusser.LusserError, match="another principal"):
        way.resume(agent, "ticket-1", principal=Principal("eve"))
    with pytest.raises(lusser.LusserError, match="another agent"):
        way.resume(Agent("sales", Script(), shop.tools), "ticket-1")


def test_a_finished_run_does_not_answer_another_request(way):
    agent = Agent("support", Script("It has shipped."))
    for _ in range(2):
        assert way.run(agent, "Where is it?", run_id="ticket-1").output == "It has shipped."
    with pytest.raises(lusser.LusserError, match="another request"):
        way.run(agent, "Cancel it.", run_id="ticket-1")


def test_a_waiting_run_is_not_taken_up_by_a_request_from_its_history(shop):
    agent = Agent("support", Script(REFUND), shop.tools)
    history = [{"role": "user", "content": "Yes."}, {"role": "assistant", "content": "Next?"}]
    agent.run("Refund it.", history=history, run_id="ticket-1")
    with pytest.raises(lusser.LusserError, match="another request"):
        agent.run("Yes.", run_id="ticket-1")


def test_only_the_answer_outlasts_the_run_and_pruning_removes_that(way, shop):
    result = paused(way, shop)
    assert "has shipped" in kept()
    approve(result)
    way.resume(Agent("support", Script("ANSWER"), shop.tools), result.run_id)
    assert "has shipped" not in kept()
    assert "ANSWER" in kept()
    upkeep.forget(open_ledger())
    assert kept() == "[]"


def test_a_run_that_only_reads_leaves_the_ledger_alone():
    Agent("support", Script(call("get_order", order_id=1), "Done."), Shop().tools).run("Help.")
    assert not open_ledger().exists()


def test_text_that_is_not_unicode_survives_the_pause(shop):
    result = Agent("support", Script(REFUND), shop.tools).run("caf\udce9 \0 ☕")
    approve(result)
    model = Script("Done.")
    Agent("support", model, shop.tools).resume(result.run_id)
    assert model.asked[0][0]["content"] == "caf\udce9 \0 ☕"
