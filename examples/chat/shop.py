"""The agent's tools. The shop is simulated, and keeps its payments in memory."""

from typing import Any

import lusser

ORDERS = {"A-1001": {"item": "kettle", "price": 25, "shipping": 5, "status": "delivered"}}
payments: list[dict[str, Any]] = []


def get_order(order_id: str) -> dict[str, Any]:
    """Look up one order: its item, its price, the shipping that was paid, and its status."""
    if order_id not in ORDERS:
        raise lusser.ToolFailure(f"There is no order {order_id}.")
    return ORDERS[order_id]


def refund(order_id: str, amount: float) -> str:
    """Give a customer money back for one order. This cannot be undone."""
    payments.append({"order_id": order_id, "amount": amount})
    return f"Refunded {amount:.2f}."
