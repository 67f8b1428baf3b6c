"""Whatever is proposed, decided, lost or restarted, the promises hold."""

import asyncio
from collections import Counter
from contextlib import ExitStack, suppress

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

import lusser
from lusser.testing import capture, fake_clock
from tests.tracer.executor.conftest import Style
from tests.tracer.executor.helpers import KEY, exported

MAX_CALLS, FREE_UP_TO, GRANTED_UP_TO, EXPIRY = 12, 50, 100, 1000
PIN = "planted-" + "4711"


class Refunds(RuleBasedStateMachine):
    def __init__(self, style, seen):
        super().__init__()
        self.style, self.seen, self.stack = style, seen, ExitStack()
        self.captured = self.stack.enter_context(capture())
        self.clock = self.stack.enter_context(fake_clock())
        self.roles, self.fault, self.run, self.run_number = ["support"], None, None, 0
        self.approved = {}  # what a person said yes to, and until when
        self.effects, self.violations = Counter(), []
        self.restart(new_run=False)

    def refund(self, order: str, amount: int, pin: str, context: lusser.ToolContext):
        """Give the money for one order back."""
        call = (context.run_id, order, amount)
        if "support" not in self.roles or amount > GRANTED_UP_TO:
            self.violations.append(("no grant", call))
        if amount > FREE_UP_TO and self.approved.pop(call, -1) < self.clock.elapsed:
            self.violations.append(("no approval", call))
        fault, self.fault = self.fault, None
        if fault == "declined":
            raise lusser.ToolFailure(f"declined {pin} {KEY}")
        if fault == "never arrived":
            raise TimeoutError(KEY)
        self.effects[call] += 1
        if fault == "lost":
            raise ConnectionError(f"{pin} {KEY}")
        return f"paid with {pin} and {KEY}"

    @rule(new_run=st.sampled_from([False, False, False, True]))
    def restart(self, new_run):
        if self.run:
            self.run.__exit__(None, None, None)
        self.run_number += new_run
        tool = self.style.tool(
            self.refund,
            irreversible=True,
            needs_approval=lambda arguments: arguments["amount"] > FREE_UP_TO,
            approval_timeout=EXPIRY,
            sensitive=["pin"],
        )
        grant = {"support": {"refund": lambda arguments: arguments["amount"] <= GRANTED_UP_TO}}
        self.executor = lusser.Executor(
            [tool], policy=lusser.Policy(grant, roles=lambda _: self.roles)
        )
        budget = lusser.Budget(max_calls=MAX_CALLS)
        run_id = f"run-{self.run_number}"
        self.run = self.executor.run("a", run_id=run_id, principal="sam", budget=budget).__enter__()

    @rule(
        order=st.sampled_from("AB"),
        amounts=st.lists(st.sampled_from([80, 10, 80, 500, "ten"]), min_size=1, max_size=4),
        fault=st.sampled_from([None, None, "declined", "never arrived", "lost"]),
    )
    def call(self, order, amounts, fault):
        self.fault = fault
        for amount in amounts:
            with suppress(lusser.RunStopped):
                self.style.call(self.run, "refund", {"order": order, "amount": amount, "pin": PIN})

    @rule(yes=st.sampled_from([True, True, False]), resume=st.booleans())
    def answer(self, yes, resume):
        approvals = self.executor.approvals
        for request in approvals.list():
            call = (request.run_id, request.arguments["order"], request.arguments["amount"])
            if request.state == "unknown":
                approvals.settle(request.id, happened=self.effects[call] > 0, by="maria")
            elif yes:
                approvals.approve(request.id, by="maria")
                self.approved[call] = self.asked_at(request) + EXPIRY
            else:
                approvals.reject(request.id, by="maria")
        if resume:
            self.resume_everything()

    def asked_at(self, request):
        return self.clock.elapsed - (lusser.util.clock.now() - request.requested_at.timestamp())

    @rule()
    def resume_everything(self):
        for request in self.executor.approvals.list(all=True):
            with suppress(lusser.RunStopped):
                self.style.resume(self.executor, request.id)

    @rule(roles=st.sampled_from([["support"], ["support"], []]), seconds=st.sampled_from([1, 700]))
    def time_passes(self, roles, seconds):
        self.roles = roles
        self.clock.advance(seconds)

    @invariant()
    def promises_hold(self):
        assert self.violations == []
        assert all(count <= 1 for count in self.effects.values())
        assert all(step.step <= MAX_CALLS for step in self.captured.steps if step.attempts)

    def teardown(self):
        self.run.__exit__(None, None, None)
        everything = exported(self.captured)
        self.seen.update(step.failure or step.status for step in self.captured.steps)
        self.seen["approved effect"] += any(amount > FREE_UP_TO for _, _, amount in +self.effects)
        self.stack.close()
        assert KEY not in everything
        assert PIN not in everything


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize("examples", [12, pytest.param(100, marks=pytest.mark.slow)])
def test_no_effect_without_grant_or_approval_and_none_twice(mode, examples):
    seen = Counter()
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        style = Style(runner if mode == "async" else None)
        limits = settings(max_examples=examples, stateful_step_count=30)
        run_state_machine_as_test(lambda: Refunds(style, seen), settings=limits)

    reached = {"ok", "waiting", "permission_denied"}
    if examples > 50:
        reached |= {"approved effect", "outcome_unknown", "budget_exceeded", "approval_expired"}
    assert reached <= set(+seen)
