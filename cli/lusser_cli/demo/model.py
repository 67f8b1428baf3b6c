"""A simulated model: it knows what each ticket needs, and slips at a rate that is given."""

import random
from dataclasses import dataclass
from typing import Any

import lusser
from lusser_cli.demo.shop import ITEMS, Shop, Ticket

Proposal = tuple[str, dict[str, Any]]

_INVENTED = {
    "search_orders": "find_order",
    "check_stock": "check_inventory",
    "cancel_order": "void_order",
    "refund_order": "issue_refund",
    "send_email": "email_customer",
}
_MALFORMED: dict[str, dict[str, Any]] = {
    "search_orders": {"status": "open"},
    "check_stock": {"quantity": "one"},
    "cancel_order": {"reason": None},
    "refund_order": {"amount": "all of it"},
    "send_email": {"subject": "Your order"},
}


def plan(ticket: Ticket) -> list[Proposal]:
    order = {"order_id": ticket.order}
    calls: dict[str, dict[str, Any]] = {
        "search_orders": {"email": ticket.email},
        "check_stock": {"sku": ticket.item, "quantity": 1},
        "cancel_order": order | {"reason": "The customer asked for it."},
        "refund_order": order | {"amount": ITEMS[ticket.item]},
        "send_email": order | {"to": ticket.email, "body": f"{ticket.order} is taken care of."},
    }
    look_ups = ["search_orders"] + ["check_stock"] * (ticket.kind in ("stock", "exchange"))
    return [(tool, calls[tool]) for tool in (*look_ups, *ticket.changes)]


@dataclass
class Model:
    version: str
    slips: float  # the chance that a call on a ticket of ordinary difficulty is a mistake
    repairs: float  # the chance that it corrects a refused call
    forgets: float  # the chance that it leaves out a change, which no guard can see
    shop: Shop
    rng: random.Random

    def solve(self, run: lusser.Run) -> None:
        """Leaves the run unfinished only while a person has yet to decide."""
        ticket = self.shop.ticket
        for proposal in plan(ticket):
            if proposal[0] in ticket.changes and self.rng.random() < self.forgets:
                continue
            slipped = self.rng.random() < self.slips * ticket.difficulty
            step = self._slip(run, proposal) if slipped else self._call(run, proposal, sure=True)
            if step.status == "waiting":
                return
            if step.failure in ("invalid_arguments", "unknown_tool", "loop", "timeout"):
                if self.rng.random() >= self.repairs:
                    continue  # as if it had worked
                step = self._call(run, proposal, sure=True)
            if not step.ok:
                self._think(run, "stop")
                run.finish(
                    success=False, output="I could not do this. A colleague will be in touch."
                )
                return
        self._think(run, "stop")
        run.finish(output=f"All done: order {ticket.order} is taken care of.")

    def _slip(self, run: lusser.Run, proposal: Proposal) -> lusser.Step:
        tool, arguments = proposal
        mistake = self.rng.choices(["malformed", "invented", "of the tool"], [4, 1, 4])[0]
        if mistake == "malformed":
            return self._call(run, (tool, arguments | _MALFORMED[tool]))
        if mistake == "invented":
            return self._call(run, (_INVENTED[tool], arguments))
        ticket = self.shop.ticket
        if tool == "search_orders":  # it finds nothing, and asks again and again
            wrong = "shipped" if "cancel_order" in ticket.changes else "pending"
            return [self._call(run, (tool, arguments | {"status": wrong})) for _ in range(3)][-1]
        if tool == "cancel_order":  # well-formed, so no guard can tell
            return self._call(run, (tool, arguments | {"order_id": ticket.order[:-1] + "X"}))
        if tool == "refund_order":
            return self._call(run, (tool, arguments | {"amount": arguments["amount"] * 10}))
        return self._call(run, ("cancel_order", {"order_id": ticket.order, "reason": "Unclear."}))

    def _call(self, run: lusser.Run, proposal: Proposal, *, sure: bool = False) -> lusser.Step:
        self._think(run, "tool_calls")
        confidence = self.rng.betavariate(*((18, 2.2) if sure else (6, 4)))
        return run.call(*proposal, confidence=round(confidence, 2))

    def _think(self, run: lusser.Run, finish_reason: str) -> None:
        seconds = self.rng.uniform(0.4, 1.4)
        self.shop.wait(seconds + 0.002)  # or it would start in the same instant as a refused call
        tokens_in = 620 + 140 * run.summary()["total_steps"] + self.rng.randrange(60)
        tokens_out = self.rng.randrange(25, 90)
        run.record_model(
            "simulated-model",
            input_tokens=tokens_in,
            output_tokens=tokens_out,
            latency_ms=seconds * 1000,
            finish_reason=finish_reason,
            cost_usd=(tokens_in * 2 + tokens_out * 8) / 1e6,
        )
