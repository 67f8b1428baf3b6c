"""Generated order-support tasks, each with the one end state that is right."""

import random
from dataclasses import dataclass, field, replace
from typing import Literal

import lusser

_NAMES = "bea carlos dmitri esi farah goran hana ivo jun kofi lena mei".split()
_NUMBERS = {3: "three", 4: "four", 5: "five", 6: "six"}
_SPEEDS = {"express": "express", "overnight": "next-day"}
# Of each kind: the first two are literal, the third is loose, and the last needs a look-up.
_REQUESTS = {
    "cancel_order": [
        "Please cancel order {id}.",
        "Order {id} was a mistake. Cancel it.",
        "I changed my mind about order {digits}, don't send it.",
        "Cancel my order. I lost the number, but my email is {email}.",
    ],
    "refund_order": [
        "Refund {amount} on order {id}.",
        "Order {id} arrived damaged. Please refund ${amount}.",
        "You overcharged me by {amount} dollars on order #{id}. I want it back.",
        "Please refund {amount} on my order. My email is {email}.",
    ],
    "set_quantity": [
        "Change the quantity of order {id} to {quantity}.",
        "For order {id}, I need {quantity} items.",
        "Make it {number} instead of two in order {id}.",
        "My email is {email}. Set the quantity of my order to {quantity}.",
    ],
    "set_shipping": [
        "Switch order {id} to {speed} shipping.",
        "Can you send order {id} by {speed}?",
        "Order {digits} is urgent, I need {loose_speed} delivery.",
        "Use {speed} shipping for my order, under {email}.",
    ],
}


@dataclass
class Order:
    email: str
    cancelled: bool = False
    refunded: float = 0
    quantity: int = 2
    speed: str = "standard"


@dataclass
class Task:
    name: str
    request: str
    expected_tools: list[str]
    wanted: dict[str, Order]
    orders: dict[str, Order] = field(repr=False)

    def is_done(self) -> bool:
        return self.orders == self.wanted

    def tools(self) -> list[lusser.Tool]:
        def order(order_id: str) -> Order:
            if order_id not in self.orders:
                raise lusser.ToolFailure(
                    "There is no such order. An order id is A- and four digits. "
                    "With only an email, call find_order first."
                )
            return self.orders[order_id]

        def find_order(email: str) -> dict[str, str]:
            """Find a customer's order id by their email."""
            for order_id, found in self.orders.items():
                if found.email == email:
                    return {"order_id": order_id}
            raise lusser.ToolFailure("No order has that email.")

        def cancel_order(order_id: str) -> str:
            """Cancel a whole order."""
            order(order_id).cancelled = True
            return "Cancelled."

        def refund_order(order_id: str, amount: float) -> str:
            """Pay money back for an order."""
            order(order_id).refunded += amount
            return "Refunded."

        def set_quantity(order_id: str, quantity: int) -> str:
            """Change how many items an order has."""
            order(order_id).quantity = quantity
            return "Changed."

        def set_shipping(order_id: str, speed: Literal["standard", "express", "overnight"]) -> str:
            """Change the shipping speed of an order."""
            order(order_id).speed = speed
            return "Changed."

        changes = [cancel_order, refund_order, set_quantity, set_shipping]
        looks = lusser.tool(find_order, read_only=True)
        return [looks, *(lusser.tool(change, read_only=False) for change in changes)]


def tasks(count: int, seed: int = 0) -> list[Task]:
    dice = random.Random(seed)
    forms = [(tool, form) for tool, forms in _REQUESTS.items() for form in forms]
    return [_task(f"order-{n + 1}", *forms[n % len(forms)], dice) for n in range(count)]


def _task(name: str, tool: str, form: str, dice: random.Random) -> Task:
    ids = [f"A-{digits}" for digits in dice.sample(range(1000, 10_000), 3)]
    emails = [f"{who}@example.com" for who in dice.sample(_NAMES, 3)]
    orders = {id: Order(email) for id, email in zip(ids, emails, strict=True)}
    amount, quantity = dice.randrange(5, 90), dice.choice([*_NUMBERS])
    speed = dice.choice([*_SPEEDS])
    wanted = {id: replace(order) for id, order in orders.items()}
    wanted[ids[0]] = {
        "cancel_order": Order(emails[0], cancelled=True),
        "refund_order": Order(emails[0], refunded=amount),
        "set_quantity": Order(emails[0], quantity=quantity),
        "set_shipping": Order(emails[0], speed=speed),
    }[tool]
    request = form.format(
        id=ids[0],
        digits=ids[0][2:],
        email=emails[0],
        amount=amount,
        quantity=quantity,
        number=_NUMBERS[quantity],
        speed=speed,
        loose_speed=_SPEEDS[speed],
    )
    return Task(name, request, ["find_order"] * ("{email}" in form) + [tool], wanted, orders)
