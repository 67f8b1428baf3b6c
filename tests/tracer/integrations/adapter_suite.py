"""What must hold besides `Suite`, where the loop and the pause are a framework's."""

import json
import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import Annotated

import pytest
from pydantic import Field

import lusser
from tests.tracer.integrations.model_server import (
    ModelServer,
    calls,
    cut_off,
    fails,
    says,
    together,
)
from tests.tracer.integrations.suite import REFUND, RULES, Suite, outcomes, shop, steps
from tests.tracer.stored import rows


class AdapterSuite(Suite):
    raises_when_cut_off = ()

    def test_a_rejection_in_the_ledger_outranks_the_frameworks_yes(self):
        paused = self.agent(REFUND, says("Sorry.")).ask("Refund A-1.")
        lusser.Approvals().reject(lusser.Approvals().list()[0].id, by="bo")

        self.agent().resume(paused, True, run_id=paused.run_id)

        assert (self.effects, steps()) == ([], [("issue_refund", "failed", "approval_rejected")])

    def test_the_frameworks_no_outranks_an_approval_in_the_ledger(self):
        paused = self.agent(REFUND, says("Sorry.")).ask("Refund A-1.")
        lusser.Approvals().approve(lusser.Approvals().list()[0].id, by="bo")

        self.agent().resume(paused, False, run_id=paused.run_id)

        assert (self.effects, outcomes()) == ([], ["completed"])

    def test_resuming_in_another_run_is_refused(self):
        paused = self.agent(REFUND, says("Refunded.")).ask("Refund A-1.")

        with pytest.raises(Exception, match="run_id"):
            self.agent().resume(paused, True)

        assert self.effects == []
        assert [request.run_id for request in lusser.Approvals().list()] == [paused.run_id]

    def test_an_unknown_tool_is_one_failed_step(self):
        self.agent(calls("check_stok", item="mug"), says("Sorry.")).ask("A mug?")

        assert steps() == [("check_stok", "failed", "unknown_tool")]

    def test_a_model_error_fails_the_run(self):
        with pytest.raises(Exception, match="unwell"):
            self.agent(fails(400)).ask("A mug?")

        assert outcomes() == ["failed"]
        assert rows("from model_calls where error is null") == []

    def test_broken_json_is_repaired(self):
        broken = calls("issue_refund", '{"order_id": A-1}')

        ending = self.agent(broken, REFUND, says("Done."), approver=lambda _: True).ask("A-1.")

        assert (ending.output, self.effects) == ("Done.", [("issue_refund", 5)])
        assert [failure for *_, failure in steps()] == ["invalid_arguments", None]

    def test_a_call_with_empty_arguments_pauses_like_any_other(self, driver):
        def close_shop() -> str:
            """Close the shop for the rest of the day."""
            self.effects.append("closed")
            return "closed"

        agent = partial(driver, self.server, [close_shop], {"close_shop": {"irreversible": True}})
        self.server.script += [calls("close_shop", ""), says("Closed.")]
        paused = agent().ask("Close the shop.")
        assert (self.effects, outcomes()) == ([], ["waiting"])

        agent().resume(paused, True, run_id=paused.run_id)

        assert (self.effects, steps()) == (["closed"], [("close_shop", "ok", None)])

    def test_a_cut_off_call_never_runs(self):
        cut = cut_off(calls("issue_refund", '{"order_id": "A-1", "amount": 5'))
        agent = self.agent(cut, says("Sorry."), approver=lambda _: True)

        with suppress(*self.raises_when_cut_off):
            agent.ask("Refund 500 for A-1.")

        assert self.effects == []

    def test_parallel_calls_pause_together_and_each_runs_once(self):
        other = calls("issue_refund", order_id="A-2", amount=7)
        turn = together(REFUND, calls("check_stock", item="mug", quantity=1), other)
        paused = self.agent(turn, says("Done.")).ask("Refund both.")
        assert (self.effects, outcomes()) == ([("check_stock", 1)], ["waiting"])

        self.agent().resume(paused, True, run_id=paused.run_id)

        assert sorted(self.effects[1:]) == [("issue_refund", 5), ("issue_refund", 7)]
        assert ([status for _, status, _ in steps()], outcomes()) == (["ok"] * 3, ["completed"])
        self.assert_tokens_counted_once()

    @pytest.mark.parametrize("approved", [True, False])
    def test_twin_calls_in_one_turn_have_at_most_one_effect(self, approved):
        paused = self.agent(together(REFUND, REFUND), says("Done.")).ask("Refund A-1.")

        ending = self.agent().resume(paused, approved, run_id=paused.run_id)

        assert (ending.output, self.effects) == ("Done.", [("issue_refund", 5)] * approved)
        assert outcomes() == ["completed"]
        assert {status for _, status, _ in steps()} == {"ok" if approved else "failed"}

    def test_a_pause_resumed_twice_has_one_effect(self):
        paused = self.agent(REFUND, says("Done."), says("Done.")).ask("Refund A-1.")

        for _ in range(2):
            ending = self.agent().resume(paused, True, run_id=paused.run_id)

        assert (ending.output, self.effects) == ("Done.", [("issue_refund", 5)])
        assert (steps(), outcomes()) == ([("issue_refund", "ok", None)], ["completed"])

    def test_a_second_request_needs_an_answer_of_its_own(self):
        larger = calls("issue_refund", order_id="A-1", amount=500)
        first = self.agent(REFUND, larger, says("Done.")).ask("Refund A-1.")

        second = self.agent().resume(first, True, run_id=first.run_id)
        assert outcomes() == ["waiting"]
        self.agent().resume(second, False, run_id=first.run_id)

        assert self.effects == [("issue_refund", 5)]
        assert [failure for *_, failure in steps()] == [None, "approval_rejected"]

    def test_a_yes_does_not_bring_back_a_lost_role(self):
        policy = lusser.Policy({"support": ["issue_refund"]})
        before, after = lusser.Principal("ann", roles=["support"]), lusser.Principal("ann")
        paused = self.agent(REFUND, says("Sorry."), policy=policy).ask("A-1.", principal=before)

        self.agent(policy=policy).resume(paused, True, run_id=paused.run_id, principal=after)

        assert (self.effects, steps()) == ([], [("issue_refund", "failed", "permission_denied")])
        assert outcomes() == ["completed"]

    def test_only_the_ledger_can_vouch_for_an_approvers_role(self, driver):
        rules = {"issue_refund": {"irreversible": True, "approver_role": "manager"}}
        agent = partial(driver, self.server, shop(self.effects), rules)
        self.server.script += [REFUND, says("Sorry."), REFUND, says("Done.")]

        paused = agent().ask("Refund A-1.")
        agent().resume(paused, True, run_id=paused.run_id)
        assert self.effects == []

        paused = agent().ask("Refund A-1.")
        maria = lusser.Principal("maria", roles=["manager"])
        lusser.Approvals().approve(lusser.Approvals().list()[0].id, by=maria)
        agent().resume(paused, True, run_id=paused.run_id)
        assert self.effects == [("issue_refund", 5)]

    def test_a_limit_in_the_midst_of_parallel_calls_stops_the_run(self):
        turn = together(*(calls("check_stock", item="mug", quantity=n) for n in range(4)))

        with pytest.raises(lusser.RunStopped, match="max_calls"):
            self.agent(turn).ask("Mugs?", budget=lusser.Budget(max_calls=2))

        assert len(self.effects) <= 2
        assert outcomes() == ["stopped"]

    def test_a_tool_is_retried_by_its_rules(self, driver):
        def check_stock(item: str) -> str:
            """Say whether an item is in stock."""
            self.effects.append(item)
            if len(self.effects) == 1:
                raise lusser.ToolFailure("Busy.", retryable=True)
            return "in stock"

        self.server.script += [calls("check_stock", item="mug"), says("Yes.")]

        driver(self.server, [check_stock], {"check_stock": {"safe_to_retry": True}}).ask("A mug?")

        assert self.server.tool_results() == ["in stock"]
        assert rows("select status, attempts from steps") == [("ok", 2)]

    def test_a_tool_that_outlasts_its_timeout_is_not_repeated(self, driver):
        release = threading.Event()

        def issue_refund(order_id: str, amount: int) -> str:
            """Pay money back for one order."""
            self.effects.append(amount)
            release.wait(60)
            return "refunded"

        reworded = calls("issue_refund", order_id="A-1", amount=6)
        self.server.script += [REFUND, reworded, lambda _: release.set() or says("Unsure.")]
        rules = {"issue_refund": {"irreversible": True, "needs_approval": False, "timeout": 0.05}}

        driver(self.server, [issue_refund], rules).ask("Refund A-1.")

        assert 6 not in self.effects
        assert [step[1:] for step in steps()] == [("failed", "outcome_unknown"), ("waiting", None)]

    def test_an_argument_with_a_default_may_be_left_out(self, driver):
        def check_stock(item: str, quantity: int = 1) -> str:
            """Say whether so many of an item are in stock."""
            return f"{quantity} in stock"

        self.server.script += [calls("check_stock", item="mug"), says("Yes.")]

        driver(self.server, [check_stock], {}).ask("A mug?")

        assert self.server.tool_results() == ["1 in stock"]

    def test_a_pattern_means_what_it_does_without_the_guard(self, driver):
        def greet(name: Annotated[str, Field(pattern=r"^\w+$")] | None) -> str:
            """Greet one customer by name."""
            self.effects.append(name)
            return "Hello."

        self.server.script += [calls("greet", name="José"), calls("greet", name="J!"), says("Hi.")]

        driver(self.server, [greet], {}).ask("Greet José.")

        assert self.effects == ["José"]
        assert [failure for *_, failure in steps()] == [None, "invalid_arguments"]

    def test_a_no_does_not_start_the_fallback(self, driver):
        rules = {"issue_refund": {"irreversible": True, "fallback": shop(self.effects)[1]}}
        agent = partial(driver, self.server, shop(self.effects), rules)
        self.server.script += [REFUND, says("Sorry.")]
        paused = agent().ask("Refund A-1.")
        lusser.Approvals().approve(lusser.Approvals().list()[0].id, by="bo")

        agent().resume(paused, False, run_id=paused.run_id)

        assert (self.effects, steps()) == ([], [("issue_refund", "failed", "approval_rejected")])

    def test_a_rule_that_needs_a_confidence_draws_a_warning(self, driver):
        rules = {"issue_refund": {"approve_low_confidence": True}}

        with pytest.warns(lusser.ToolDesignWarning, match="'issue_refund' can never apply"):
            agent = driver(self.server, shop(self.effects), rules)

        self.server.script += [REFUND, says("Done.")]
        agent.ask("Refund A-1.")
        assert self.effects == [("issue_refund", 5)]

    def test_prompts_answers_and_results_are_recorded_whole_but_for_secrets(self, driver):
        def sign_in(user: str, door_code: str) -> str:
            """Open one customer's account, and list its orders."""
            return "An order. " * 900 + "The last order."

        self.server.script += [calls("sign_in", user="ann", door_code="teal-otter"), says("Hello.")]

        driver(self.server, [sign_in], {"sign_in": {"sensitive": "door_code"}}).ask("Let me in.")

        spans = rows("select attributes from spans order by started_at")
        ours = [it for (text,) in spans if "lusser.run.id" in (it := json.loads(text))]
        first, last = (it for it in ours if it["gen_ai.operation.name"] == "chat")
        asked = json.loads(last["gen_ai.input.messages"])
        assert [message["role"] for message in asked] == ["user", "assistant", "tool"]
        assert asked[0]["parts"][0]["content"] == "Let me in."
        assert asked[1]["parts"][0]["arguments"]["user"] == "ann"
        assert asked[2]["parts"][0]["response"] == sign_in("", "")
        assert json.loads(last["gen_ai.output.messages"])[0]["parts"][0]["content"] == "Hello."
        assert "sign_in" in first["gen_ai.output.messages"]
        assert "Open one customer's account" in first["gen_ai.tool.definitions"]
        assert sign_in("", "") in [it.get("gen_ai.tool.call.result") for it in ours]
        assert "teal-otter" not in str(ours)


def check_instructions_are_recorded():
    found = rows("select attributes->>'gen_ai.system_instructions' from spans")
    assert [json.loads(text) for (text,) in found if text] == [
        [{"type": "text", "content": "Be brief."}]
    ]


def check_a_pause_resumes_in_another_process(driver):
    """`driver` is a class, whose `entry` keyword is "sync", "async" or "stream"."""
    with ModelServer([REFUND, says("Refunded.")]) as server:
        paused = driver(server, shop([]), RULES, entry="async").ask("Refund A-1.")
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as elsewhere:
            output, effects = elsewhere.submit(_resume, driver, server.url, paused).result()

    assert (output, effects) == ("Refunded.", [("issue_refund", 5)])
    assert (steps(), outcomes()) == ([("issue_refund", "ok", None)], ["completed"])
    assert rows("select input_tokens from runs") == [(server.input_tokens,)]


def _resume(driver, url, paused):
    effects = []
    agent = driver(SimpleNamespace(url=url), shop(effects), RULES, entry="async")
    return agent.resume(paused, True, run_id=paused.run_id).output, effects
