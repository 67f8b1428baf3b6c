"""A repeat is the same call, and any other call is not, whatever types the tool declares."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Annotated
from uuid import uuid4

import pydantic
import pytest
from pydantic import AfterValidator, BaseModel, Field

import lusser
from lusser import Executor, Policy, Principal
from tests.tracer.executor.helpers import endings


def fresh():
    return uuid4().hex


@dataclass
class Plain:
    order: str
    id: str = field(default_factory=fresh)


@pydantic.dataclasses.dataclass
class Checked:
    order: str
    id: str = Field(default_factory=fresh)


@dataclass
class Derived:
    order: str
    id: str = field(init=False)

    def __post_init__(self):
        self.id = fresh()


class Model(BaseModel):
    inner: list[Plain] = Field(alias="lines")
    id: str = Field(default_factory=fresh)


class Row:
    """As a database would give it: `str` tells nothing of which row it is."""

    def __init__(self, order):
        self.order = order

    def __str__(self):
        return "a row"


def in_object(order):
    return {"order": order}


@pytest.mark.parametrize(
    ("kind", "spell"),
    [
        (Plain, in_object),
        (Checked, in_object),
        (Derived, in_object),
        (Model, lambda order: {"lines": [in_object(order)]}),
        (dict[int, Plain], lambda order: {"1": in_object(order)}),
        (Iterable[str], lambda order: [order]),
        (set[str], lambda order: [order]),
        (Annotated[str, AfterValidator(Row)], str),
    ],
)
def test_an_approval_is_for_one_call_and_pays_once(style, paid, kind, spell):
    def pay(what: kind, request_id: Annotated[str, Field(default_factory=fresh)]):
        paid.append(what)

    executor = Executor([style.tool(pay, irreversible=True)])
    with executor.run("agent") as run:
        id = style.call(run, "pay", {"what": spell("A")}).approval_id
        assert executor.approvals.approve(id, by="maria").arguments == {"what": spell("A")}
        assert style.call(run, "pay", {"what": spell("B")}).status == "waiting"
        assert style.call(run, "pay", {"what": spell("A")}).ok

    assert style.resume(executor, id).replayed
    assert len(paid) == 1


@dataclass
class Terms:
    order: str
    tags: list[str] = field(default_factory=list)
    amount: int = 10


def test_what_the_tool_is_not_given_is_not_shown_and_makes_no_new_call(style):
    def pay(terms: Terms): ...

    executor = Executor([style.tool(pay, irreversible=True)])
    whole = {"order": "A", "tags": [], "amount": 10}
    with executor.run("agent") as run:
        for terms in ({"order": "A", "dry_run": True}, whole):
            style.call(run, "pay", {"terms": terms})

    assert [request.arguments for request in executor.approvals.list()] == [{"terms": whole}]


def test_a_release_that_adds_a_default_does_not_pay_again(style, paid, ledger):
    def before(order: str):
        paid.append(order)

    def after(order: str, notify: bool = True):
        paid.append(order)

    for function in (before, after):
        tool = style.tool(function, name="pay", irreversible=True, needs_approval=False)
        with Executor([tool]).run("agent", run_id="ticket") as run:
            step = style.call(run, "pay", {"order": "A"})

    assert (step.replayed, paid) == (True, ["A"])


def test_what_one_rule_uses_up_the_next_still_sees(style):
    def pay(amounts: Iterable[int]): ...

    tool = style.tool(pay, needs_approval=lambda given: sum(given["amounts"]) > 100)
    policy = Policy({"clerk": {"pay": lambda given: sum(given["amounts"]) < 1000}})
    with Executor([tool], policy=policy).run("agent", principal=Principal("sam", "clerk")) as run:
        assert style.call(run, "pay", {"amounts": [500]}).status == "waiting"


def test_a_fallback_value_does_not_use_up_the_key(style, paid):
    troubles = [lusser.ToolFailure("The bank is closed.")]

    def pay(order: str):
        if troubles:
            raise troubles.pop()
        paid.append(order)

    executor = Executor([style.tool(pay, idempotency_key=lambda a: a["order"], fallback="Later.")])
    with executor.run("agent") as run:
        assert [style.call(run, "pay", {"order": "A"}).fallback for _ in range(2)] == [True, False]

    assert paid == ["A"]
    assert [entry.state for entry in executor.approvals.list(all=True)] == ["failed", "done"]


def test_a_run_whose_effect_another_had_no_longer_waits(style, refund, paid, ledger, captured):
    executor = Executor([refund(idempotency_key=lambda given: given["order"])])
    ids = []
    for _ in range(2):
        with executor.run("agent") as run:
            ids.append(style.call(run, "refund", {"order": "A"}).approval_id)
        executor.approvals.approve(ids[-1], by="maria")

    assert [style.resume(executor, id).replayed for id in (*ids, ids[1])] == [False, True, True]
    assert [executor.approvals.get(id).state for id in ids] == ["done", "withdrawn"]
    assert (len(paid), endings(captured)[2:]) == (1, ["completed"] * 3)


def priced(prices):
    """Types that look the amount up each time that they are made."""

    @dataclass
    class Line:
        order: str
        amount: int = 0

        def __post_init__(self):
            self.amount = prices[self.order]

    looked_up = Annotated[str, AfterValidator(lambda order: f"{order} at {prices[order]}")]
    return {"post-init": (Line, {"order": "A"}), "validator": (looked_up, "A")}


@pytest.mark.parametrize("by", ["post-init", "validator"])
@pytest.mark.parametrize("in_line", [True, False])
@pytest.mark.parametrize("later", [10, 500])
def test_only_what_was_approved_runs(style, paid, by, in_line, later):
    prices = {"A": 10}
    kind, given = priced(prices)[by]

    def pay(what: kind):
        paid.append(what)

    def approver(request):
        prices["A"] = later
        return in_line or None

    executor = Executor([style.tool(pay, irreversible=True)], approver=approver)
    with executor.run("agent") as run:
        step = style.call(run, "pay", {"what": given})
    if not in_line:
        executor.approvals.approve(step.approval_id, by="maria")
        step = style.resume(executor, step.approval_id)

    assert (step.failure, len(paid)) == ((None, 1) if later == 10 else ("invalid_arguments", 0))


@pytest.mark.parametrize("again", ["retry", "fallback"])
@pytest.mark.parametrize("needs_approval", [True, False])
def test_nor_does_a_later_attempt_get_other_arguments(style, paid, clock, again, needs_approval):
    prices = {"A": 10}
    kind, given = priced(prices)["post-init"]

    def pay(what: kind):
        if prices["A"] == 10:
            prices["A"] = 500
            raise lusser.ToolFailure("The bank is busy.", retryable=True)
        paid.append(what.amount)

    options = {"safe_to_retry": True} if again == "retry" else {"fallback": pay}
    tool = style.tool(pay, irreversible=True, needs_approval=needs_approval, **options)
    with Executor([tool], approver=lambda _: True).run("agent") as run:
        step = style.call(run, "pay", {"what": given})

    assert (step.failure, paid) == (("tool_error", []) if needs_approval else (None, [500]))
