"""Approving over HTTP, for a named reviewer."""

from functools import partial

import pytest

import lusser
from lusser_collector.client.approvals import RemoteApprovals
from lusser_collector.client.remote import Client
from lusser_collector.errors import BadInput, Denied
from lusser_collector.server.tokens import Tokens


@pytest.fixture
def ask(collector, monkeypatch):
    """Has an agent in the collector's home ask for a refund. Gives the executor and the id."""
    monkeypatch.setenv("LUSSER_HOME", str(collector.home))

    def ask(*, fails=False, **options):
        @lusser.tool(irreversible=True, **options)
        def refund(amount: int) -> str:
            """Pay an amount back to the customer. Use it once an order has been returned."""
            if fails:
                raise ConnectionError
            return f"refunded {amount}"

        executor = lusser.Executor([refund])
        with executor.run("support", principal=lusser.Principal("sam", roles=["clerk"])) as run:
            return executor, run.call("refund", {"amount": 100}).approval_id

    return ask


@pytest.fixture
def reviewer(collector):
    names = []

    def reviewer(name, rights=("review",), roles=()):
        names.append(name)
        token = Tokens(collector.home).add(name, rights, roles)
        return RemoteApprovals(Client(collector.http_url, token))

    yield reviewer
    for name in names:
        Tokens(collector.home).remove(name)


def test_an_approval_is_signed_with_the_tokens_name_and_then_runs(ask, reviewer):
    executor, id = ask()
    dana, request = reviewer("dana"), lusser.Approvals().get(id)
    assert dana.list(run_id=request.run_id) == [request]

    decided = dana.approve(id, by="the boss", reason="fair")

    assert (decided.state, decided.decided_by, decided.reason) == ("approved", "dana", "fair")
    assert executor.resume(id).value == "refunded 100"
    assert dana.list(run_id=request.run_id) == []
    assert dana.list(all=True, run_id=request.run_id) == [lusser.Approvals().get(id)]


def test_a_rejection_stands(ask, reviewer):
    executor, id = ask()
    dana = reviewer("dana")

    dana.reject(id, reason="too much")

    with pytest.raises(BadInput, match="is rejected"):
        dana.approve(id)
    with pytest.raises(BadInput, match="no request"):
        dana.approve("absent")
    assert executor.resume(id).failure == "approval_rejected"


def test_an_unknown_outcome_can_be_settled(ask, reviewer):
    executor, id = ask(fails=True)
    dana = reviewer("dana")
    dana.approve(id)
    assert executor.resume(id).failure == "outcome_unknown"

    settled = dana.settle(id, happened=True, result={"paid": 100}, reason="on the statement")

    assert (settled.state, settled.settled_by) == ("done", "dana")
    assert executor.resume(id).value == {"paid": 100}


def test_nobody_but_a_reviewer_sees_or_answers_a_request(ask, reviewer, collector):
    _, id = ask()

    for other in (RemoteApprovals(Client(collector.http_url)), reviewer("bot", ["send", "read"])):
        for attempt in (
            other.list,
            partial(other.approve, id),
            partial(other.reject, id),
            partial(other.settle, id, happened=True),
        ):
            with pytest.raises(Denied, match="no right to review"):
                attempt()
    with pytest.raises(BadInput, match="someone else must approve"):
        reviewer("sam").approve(id, by="dana")

    assert lusser.Approvals().get(id).state == "pending"


def test_a_role_comes_from_the_token_and_only_the_owner_can_claim_one(ask, reviewer, collector):
    first, second = (ask(approver_role="manager")[1] for _ in range(2))
    manager = lusser.Principal("kim", roles=["manager"])

    with pytest.raises(BadInput, match="role 'manager'"):
        reviewer("dana").approve(first, by=manager)

    assert reviewer("lee", roles=["manager"]).approve(first).decided_by == "lee"
    assert RemoteApprovals(collector.owner()).approve(second, by=manager).decided_by == "kim"
