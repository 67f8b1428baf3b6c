"""A simulated shop, its support tickets, and the tools that the agent gets."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field

import lusser

ITEMS = {"LAMP-2": 48.0, "KETTLE-7": 36.5, "TENT-4": 189.0, "BOOTS-9": 124.0, "DESK-1": 420.0}
REQUESTS = {
    "status": "Where is my order {order}? It is {item}.",
    "stock": "I liked {item} from order {order}. Do you have another in stock?",
    "cancel": "Please cancel order {order}; I chose {item} by mistake.",
    "refund": "{item} from order {order} arrived broken. I would like my money back.",
    "exchange": "Cancel order {order} and refund it, if you have no {item} in another size.",
}
REFUND_LIMIT = 300  # above this, support staff may not refund at all
APPROVAL_ABOVE = 100


@dataclass(frozen=True)
class Ticket:
    task: str
    kind: str
    order: str
    item: str
    email: str
    difficulty: float

    @property
    def request(self) -> str:
        return REQUESTS[self.kind].format(order=self.order, item=self.item)

    @property
    def changes(self) -> list[str]:
        """The tools that must change something for the ticket to be solved."""
        cancel, refund = self.kind in ("cancel", "exchange"), self.kind in ("refund", "exchange")
        return ["cancel_order"] * cancel + ["refund_order"] * refund + ["send_email"]


def make_tickets(count: int, rng: random.Random) -> list[Ticket]:
    kinds = [*REQUESTS]
    return [
        Ticket(
            task=f"{kinds[n % len(kinds)]}-{n + 1:02}",
            kind=kinds[n % len(kinds)],
            order=f"A-{1001 + n}",
            item=rng.choices([*ITEMS], [4, 4, 3, 3, 1])[0],
            email=f"customer{n + 1}@example.com",
            difficulty=rng.uniform(0.3, 1.7),
        )
        for n in range(count)
    ]


@dataclass
class Shop:
    """`wait` lets simulated seconds pass."""

    rng: random.Random
    wait: Callable[[float], None]
    ticket: Ticket
    outage: float = 0.0  # the chance that the warehouse does not answer
    changed: list[tuple[str, str]] = field(default_factory=list)

    def open(self, ticket: Ticket) -> None:
        self.ticket, self.changed = ticket, []

    def is_solved(self) -> bool:
        return self.changed == [(tool, self.ticket.order) for tool in self.ticket.changes]

    def tools(self) -> list[lusser.Tool]:
        return [
            self.search_orders,
            self.check_stock,
            self.cancel_order,
            self.refund_order,
            self.send_email,
        ]

    @lusser.tool(safe_to_retry=True, read_only=True)
    def search_orders(
        self, email: str, status: Literal["pending", "shipped", "any"] = "any"
    ) -> list[dict[str, Any]]:
        """Find a customer's orders by e-mail address and fulfilment status."""
        self._work(0.05)
        ticket = self.ticket
        actual = "pending" if "cancel_order" in ticket.changes else "shipped"
        order = {"order_id": ticket.order, "sku": ticket.item, "total": ITEMS[ticket.item]}
        return [order | {"status": actual}] if status in (actual, "any") else []

    @lusser.tool(safe_to_retry=True, read_only=True)
    def check_stock(self, sku: str, quantity: Annotated[int, Field(ge=1)] = 1) -> dict[str, Any]:
        """Ask the warehouse how many of one item it has on its shelves."""
        if self.rng.random() < self.outage:
            self.wait(25)
            raise TimeoutError("The warehouse did not answer within 25 s.")
        self._work(0.2)
        if self.rng.random() < 0.15:
            raise lusser.ToolFailure("The warehouse is busy (503).", retryable=True)
        return {"sku": sku, "available": 0 if self.ticket.kind == "exchange" else 7}

    @lusser.tool(irreversible=True)
    def cancel_order(self, order_id: str, reason: str) -> str:
        """Cancel one order that has not shipped. This cannot be undone."""
        return self._change("cancel_order", order_id, f"Order {order_id} is cancelled.")

    @lusser.tool(irreversible=True, needs_approval=lambda call: call["amount"] > APPROVAL_ABOVE)
    def refund_order(self, order_id: str, amount: Annotated[float, Field(gt=0)]) -> str:
        """Pay money back to the card that an order was bought with."""
        return self._change("refund_order", order_id, f"Refunded {amount:.2f} for {order_id}.")

    @lusser.tool(read_only=False)
    def send_email(self, to: str, order_id: str, body: str) -> str:
        """Write to the customer, once the rest of the work is done."""
        return self._change("send_email", order_id, f"Sent to {to}.")

    def _change(self, tool: str, order_id: str, confirmation: str) -> str:
        self._work(0.15)
        self.changed.append((tool, order_id))
        return confirmation

    def _work(self, typical: float) -> None:
        self.wait(typical * self.rng.lognormvariate(0, 0.5))
