"""For `lusser evaluate evaluators:refunded_in_full`."""

from typing import Any

from shop import ORDERS


def refunded_in_full(run: Any) -> tuple[bool, str] | None:
    """Whether a refund was all that the customer had paid. A run without one gets no score."""
    for step in run.steps:
        if step.tool == "refund" and step.status == "ok":
            order = ORDERS[step.arguments["order_id"]]
            amount, paid = step.arguments["amount"], order["price"] + order["shipping"]
            return amount == paid, f"Refunded {amount:g} of {paid:g}."
    return None
