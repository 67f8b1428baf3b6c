"""Answering requests, and who may."""

import pytest

import lusser
from lusser_collector import History
from lusser_collector.server.tokens import Tokens
from lusser_dashboard import site, users
from lusser_dashboard.settings import read_settings
from tests.dashboard.histories import Shop, five_steps
from tests.dashboard.pages import Page

pytestmark = pytest.mark.usefixtures("collector")


@pytest.fixture
def arrive_with(monkeypatch):
    """Makes the pages see these request headers, and need a sign-in."""
    monkeypatch.setenv("LUSSER_REQUIRE_TOKEN", "1")
    return lambda headers: monkeypatch.setattr(
        site, "identify", lambda _, settings: users.identify(headers, settings)
    )


@pytest.fixture
def sign_in(home, arrive_with):
    def with_token(name, rights, roles=()):
        key = users.sign_in(Tokens(home).add(name, rights, roles), read_settings())
        arrive_with({"cookie": f"{users.cookie_name({})}={key}"})

    return with_token


def test_a_rejection_reaches_the_agent_with_its_reason():
    shop = Shop()
    shop.work("order-1")
    page = Page("approvals")
    assert "amount 100 order order-1" in page.text
    assert "Asked Refund me. Step Call and result 1 get_order" in page.text

    page.write("Reason", "Out of warranty.").press("Reject")

    assert "Out of warranty." in shop.work("order-1").observation
    assert "Rejected by" in page.text
    assert shop.paid == []


def test_a_press_never_lands_on_the_next_request():
    shop = Shop()
    first, second = shop.work("order-1"), shop.work("order-2")
    page = Page("approvals")
    lusser.Approvals().reject(first.approval_id, by="ada")

    page.press("Approve")

    assert "cannot be decided" in page.text
    assert "Rejected by ada" in page.text
    assert not page.app.button
    assert lusser.Approvals().get(second.approval_id).state == "pending"


@pytest.mark.parametrize(("button", "runs"), [("It happened", 1), ("It did not happen", 2)])
def test_settling_an_unknown_outcome(button, runs):
    shop = Shop(crashes=True)
    assert shop.work("order-1").failure == "outcome_unknown"

    page = Page("approvals").write("Result", '{"receipt": 7}').press(button)

    assert f": {button.lower()}" in page.text
    assert shop.work("order-1").value == ({"receipt": 7} if runs == 1 else None)
    assert len(shop.paid) == runs


def test_a_reader_can_neither_judge_nor_see_requests(sign_in):
    Shop().work("order-1")
    sign_in("rita", ["read"])

    for page in (Page("run", run="order-1"), Page("approvals")):
        assert "Only a reviewer" in page.text
        assert not page.app.button


def test_the_record_names_the_token_and_respects_its_roles(sign_in):
    step = Shop(approver_role="manager").work("order-1")
    sign_in("ravi", ["read", "review"])
    assert "role 'manager'" in Page("approvals").press("Approve").text

    sign_in("maria", ["read", "review"], ["manager"])
    Page("approvals").press("Approve")
    Page("run", run="order-1").press("Success")

    assert lusser.Approvals().get(step.approval_id).decided_by == "maria"
    assert History().verdicts("order-1")["judged_by"].to_pylist() == ["maria"]


def test_a_removed_token_stops_an_open_page(home, sign_in):
    five_steps()
    sign_in("ravi", ["read", "review"])
    page = Page("run", run="five")
    Tokens(home).remove("ravi")

    page.press("Failure")

    assert "You are signed out" in page.text
    assert "379.5" not in page.text
    assert not History().verdicts("five")


def test_a_proxy_names_the_reviewer(arrive_with, monkeypatch):
    monkeypatch.setenv("LUSSER_USER_HEADER", "X-User")
    monkeypatch.setenv("LUSSER_REVIEWERS", "ravi, maria:manager")
    step = Shop(approver_role="manager").work("order-1")
    arrive_with({"x-user": "rita"})
    assert not Page("approvals").app.button
    arrive_with({"x-user": "ravi"})
    assert "role 'manager'" in Page("approvals").press("Approve").text

    arrive_with({"x-user": "maria"})
    Page("approvals").press("Approve")

    assert lusser.Approvals().get(step.approval_id).decided_by == "maria"
