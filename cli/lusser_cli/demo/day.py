"""A simulated day at the support desk: two versions of the agent, and a warehouse outage."""

import random
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime

import lusser
from lusser import testing
from lusser.util import clock
from lusser_cli.demo.model import Model, plan
from lusser_cli.demo.shop import APPROVAL_ABOVE, ITEMS, REFUND_LIMIT, Shop, Ticket, make_tickets
from lusser_collector.common.records import Verdict

AGENT = "order-support (simulated)"
TICKETS, TRIALS, HOURS = 40, 4, 24

_STAFF = lusser.Principal("support-desk", roles=["support"])
_POLICY = lusser.Policy(
    {
        "support": {
            **dict.fromkeys(["search_orders", "check_stock", "cancel_order", "send_email"], True),
            "refund_order": lambda call: call["amount"] <= REFUND_LIMIT,
        }
    }
)
_BUDGET = lusser.Budget(max_calls=12, timeout=45)


class Day:
    def __init__(self, seed: int = 7) -> None:
        self._rng = random.Random(seed)
        self._tickets = make_tickets(TICKETS, self._rng)
        self._shop = Shop(self._rng, time.sleep, self._tickets[0])
        self._manager_is_in = True
        self._waiting: dict[str, Ticket] = {}
        self._executor = lusser.Executor(self._shop.tools(), policy=_POLICY, approver=self._decide)

    def play(self) -> dict[str, Verdict]:
        """Run the agent. Returns what a checker that looked at the shop would say of each run."""
        rng, verdicts = self._rng, {}
        shifts = [
            (model, ticket)
            for model in (
                Model("v1", 0.2, 0.5, 0.2, self._shop, rng),
                Model("v2", 0.07, 0.9, 0.15, self._shop, rng),
            )
            for _ in range(TRIALS)
            for ticket in rng.sample(self._tickets, TICKETS)
        ]
        with testing.fake_clock() as fake:
            self._shop.wait = fake.advance
            for place, (model, ticket) in enumerate(shifts):
                hours_ago = HOURS * (1 - place / len(shifts)) + 0.1
                fake.advance(-hours_ago * 3600 - fake.elapsed)
                self._shop.outage = 0.85 if 3 < hours_ago < 6 else 0.02
                run_id = self._work(model, ticket)
                verdicts[run_id] = self._check(run_id)
            fake.advance(-120 - fake.elapsed)
            self._leave_refunds_waiting()
        self._shop.wait = time.sleep
        return verdicts

    def finish_decided_runs(self, stop: threading.Event) -> None:
        """Carry on with each waiting run once someone approves or rejects its refund."""
        while self._waiting and not stop.wait(0.5):
            for approval in self._executor.approvals.poll():
                if ticket := self._waiting.pop(approval.run_id, None):
                    self._shop.open(ticket)
                    with self._run("v2", ticket, approval.run_id) as run:
                        paid = all(run.call(*proposal).ok for proposal in plan(ticket)[1:])
                        said = "Your refund is on its way." if paid else "The refund was declined."
                        run.finish(success=paid, output=said)

    def _leave_refunds_waiting(self) -> None:
        self._manager_is_in, self._shop.outage = False, 0
        careful = Model("v2", 0, 1, 0, self._shop, self._rng)
        large = [
            ticket
            for ticket in self._tickets
            if ticket.kind == "refund" and APPROVAL_ABOVE < ITEMS[ticket.item] <= REFUND_LIMIT
        ]
        self._waiting = {self._work(careful, ticket): ticket for ticket in large[:2]}

    def _work(self, model: Model, ticket: Ticket) -> str:
        self._shop.open(ticket)
        with suppress(lusser.RunStopped), self._run(model.version, ticket) as run:
            model.solve(run)
        return run.run_id

    def _run(self, version: str, ticket: Ticket, run_id: str | None = None) -> lusser.Run:
        return self._executor.run(
            AGENT,
            run_id=run_id,
            task=ticket.task,
            version=version,
            input=ticket.request,
            expected_tools=[tool for tool, _ in plan(ticket)],
            attributes={"ticket": ticket.kind, "simulated": True},
            principal=_STAFF,
            budget=_BUDGET,
        )

    def _decide(self, request: lusser.Approval) -> lusser.Decision | None:
        if not self._manager_is_in:
            return None
        # A hurried manager looks twice only at a call that the model itself doubted.
        agreed = request.confidence is None or request.confidence >= 0.5
        reason = None if agreed else "This is not what the customer asked for."
        return lusser.Decision(agreed, by="simulated manager", reason=reason)

    def _check(self, run_id: str) -> Verdict:
        solved = self._shop.is_solved()
        done = ", ".join(tool for tool, _ in self._shop.changed) or "no change"
        return Verdict(
            run_id,
            solved,
            judged_by="simulated checker",
            judged_at=datetime.fromtimestamp(clock.now_ns() / 1e9 + 60, UTC),
            note=None if solved else f"unsolved after {done}",
        )
