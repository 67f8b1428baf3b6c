"""Answering requests, and who may."""

import re

import pytest
from opentelemetry.sdk.trace import TracerProvider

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
    identify = users.identify

    def arrive(headers):
        for module in (site, users):
            monkeypatch.setattr(module, "identify", lambda _, settings: identify(headers, settings))

    return arrive


@pytest.fixture
def sign_in(home, arrive_with):
    def with_token(name, rights, roles=()):
        key = users.sign_in(Tokens(home).add(name, rights, roles), read_settings())
        arrive_with({"cookie": f"{users.cookie_name({})}={key}"})

    return with_token


@pytest.mark.slow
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

    assert "cannot be decided" in page.told
    assert "Rejected by ada" in page.text
    assert not page.buttons
    assert lusser.Approvals().get(second.approval_id).state == "pending"


@pytest.mark.parametrize(("button", "runs"), [("It happened", 1), ("It did not happen", 2)])
def test_settling_an_unknown_outcome(button, runs):
    shop = Shop(crashes=True)
    assert shop.work("order-1").failure == "outcome_unknown"

    page = Page("approvals").write("Result", '{"receipt": 7}').press(button)

    assert f": {button.lower()}" in page.text
    assert shop.work("order-1").value == ({"receipt": 7} if runs == 1 else None)
    assert len(shop.paid) == runs


@pytest.mark.slow
def test_a_reader_can_neither_judge_nor_see_requests(sign_in):
    Shop().work("order-1")
    sign_in("rita", ["read"])

    for page in (Page("run", run="order-1"), Page("approvals")):
        assert "Only a reviewer" in page.text
        assert not page.buttons


@pytest.mark.slow
def test_the_record_names_the_token_and_respects_its_roles(sign_in):
    step = Shop(approver_role="manager").work("order-1")
    sign_in("ravi", ["read", "review"])
    page = Page("approvals")
    assert page.buttons == ["Reject"]
    assert "Only someone with the role 'manager' can approve this call." in page.text
    assert "role 'manager'" in page.press("Approve").told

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

    assert "You are signed out" in page.told
    assert "You are signed out" in page.text
    assert "379.5" not in page.text
    assert not History().verdicts("five")


@pytest.mark.slow
def test_a_proxy_names_the_reviewer(arrive_with, monkeypatch):
    monkeypatch.setenv("LUSSER_USER_HEADER", "X-User")
    monkeypatch.setenv("LUSSER_REVIEWERS", "ravi, maria:manager")
    step = Shop(approver_role="manager").work("order-1")
    arrive_with({"x-user": "rita"})
    assert not Page("approvals").buttons
    arrive_with({"x-user": "ravi"})
    page = Page("approvals")
    assert page.buttons == ["Reject"]
    assert "Only someone with the role 'manager' can approve this call." in page.text
    assert "role 'manager'" in page.press("Approve").told

    arrive_with({"x-user": "maria"})
    Page("approvals").press("Approve")

    assert lusser.Approvals().get(step.approval_id).decided_by == "maria"


@pytest.mark.slow
def test_the_same_answer_twice_is_recorded_once_and_listed():
    shop = Shop()
    first, _ = shop.work("order-1"), shop.work("order-2")
    page, other_tab, third_tab = (Page("approvals") for _ in range(3))
    assert "No request has been answered" in page.follow("Answered").text

    page.write("Reason", "It broke.").press("Approve")

    assert page.told == other_tab.press("Approve").told
    assert page.told == "Approved refund amount=100, order=order-1"
    assert "is approved, so it cannot be decided" in third_tab.press("Reject").told
    assert lusser.Approvals().get(first.approval_id).reason == "It broke."
    page.follow("Next request").press("Reject")
    assert re.search(r"order-2 Rejected by .*order-1 Approved by", page.follow("Answered").text)
    run = Page("run", run="order-1", step="2")
    assert re.search(r"Decisions Step 2 refund Approved by \S+ · .* · It broke\.", run.text)
    assert f"/approvals?id={first.approval_id}" in run.html


@pytest.mark.slow
@pytest.mark.parametrize("run_id", ["order-1", "for ada@example.com"])
def test_a_settled_call_has_its_error_on_the_card_and_its_record_on_the_run(run_id):
    shop = Shop(crashes=True, approval=True)
    lusser.Approvals().approve(shop.work(run_id).approval_id, by="ravi")
    shop.work(run_id)
    page = Page("approvals")
    for part in ("the bank hung up", "Approved by ravi", "Ended", "Asked Refund me."):
        assert part in page.text

    page.write("Reason", "On the statement.").press("It happened")
    assert shop.work(run_id).ok

    run = page.follow("Open the run")
    details = run.text.rpartition("Step 2 refund")[2]
    assert re.search("by ravi.*it happened.*On the statement. First error: .*hung up", details)
    assert "never ran" not in details
    assert "3 spans describe this call" in run.follow("3 raw spans").text


def test_a_request_never_shows_the_steps_of_a_run_with_a_similar_id():
    Shop().work("t-rej")
    elsewhere = Shop(tracer_provider=TracerProvider())

    page = Page("approvals", id=elsewhere.work("t-re").approval_id)

    assert "The run's spans have not arrived. Step 1, get_order: low_confidence" in page.text


@pytest.mark.slow
def test_a_call_of_low_confidence_has_a_warning():
    sure, unsure = (Shop().work(str(it), confidence=it).approval_id for it in (0.9, 0.3))

    assert "is 0.30, below 0.70" in Page("approvals", id=unsure).text
    assert "Low confidence." not in Page("approvals", id=sure).text
