import pytest
from opentelemetry.trace import StatusCode

from lusser import (
    ApprovalError,
    Approvals,
    Decision,
    Executor,
    Policy,
    Principal,
    RunStopped,
    ToolFailure,
)
from lusser.testing import inject
from tests.tracer.executor.helpers import KEY, endings

pytestmark = pytest.mark.usefixtures("ledger")
SAM, MARIA = Principal("sam", ["support"]), Principal("maria", ["manager"])
A = {"order": "A", "amount": 100}


def ask(style, executor, arguments=A, run_id="r", principal=SAM, **options):
    with executor.run("agent", run_id=run_id, principal=principal) as run:
        return style.call(run, "refund", arguments, **options)


async def async_yes(request):
    return True


@pytest.mark.parametrize(
    ("approver", "outcome"),
    [
        (None, "waiting"),
        (lambda request: None, "waiting"),
        (lambda request: True, "ok"),
        (async_yes, "ok"),
        (lambda request: Decision(True, "maria", "fine"), "ok"),
        (lambda request: False, "approval_rejected"),
        (lambda request: Decision(True, by="Sam"), "approval_rejected"),
        (lambda request: "yes", "internal_error"),
        (lambda request: 1, "internal_error"),
        (lambda request: Decision("no"), "internal_error"),
        (lambda request: 1 / 0, "internal_error"),
    ],
)
def test_only_a_clear_yes_runs_the_tool(style, refund, paid, approver, outcome):
    step = ask(style, Executor([refund()], approver=approver))

    assert (step.failure or step.status) == outcome
    assert len(paid) == (outcome == "ok")
    assert len(Approvals().list()) == (outcome == "waiting")


def test_pause_approve_resume_finish(style, refund, paid, captured):
    news = []
    executor = Executor([refund()], on_request=news.append, on_decision=news.append)
    waiting = ask(style, executor)
    assert style.resume(executor, waiting.approval_id).status == "waiting"

    executor.approvals.approve(waiting.approval_id, by=MARIA, reason="a fair claim")
    ran, again = (style.resume(Executor([refund()]), waiting.approval_id) for _ in range(2))
    with executor.run("agent", run_id="r", principal=SAM) as run:
        run.finish(success=True)

    assert (ran.ok, ran.replayed, again.replayed, paid) == (True, False, True, [("A", 100)])
    assert {(step.step, step.approval_id) for step in captured.steps} == {(1, waiting.approval_id)}
    assert [request.state for request in news] == ["pending", "approved"]
    assert endings(captured) == ["waiting"] * 2 + ["completed"] * 3
    assert all(span.status.status_code != StatusCode.ERROR for span in captured.spans)
    (logged,) = executor.approvals.list(all=True)
    assert (logged.principal, logged.decided_by, logged.reason) == (SAM, "maria", "a fair claim")
    assert (logged.state, run.summary()["total_steps"]) == ("done", 1)


def test_an_approval_is_for_one_call_in_one_run(style, refund, paid):
    executor = Executor([refund()])
    approved = ask(style, executor).approval_id
    executor.approvals.approve(approved, by=MARIA)

    others = [ask(style, executor, A | {"amount": 50}), ask(style, executor, run_id="other")]

    assert [step.status for step in others] == ["waiting", "waiting"]
    assert approved not in {step.approval_id for step in others}
    assert paid == []
    assert ask(style, executor, '{"amount": 100.0, "reason": "", "order": "A"}').ok


def test_an_approval_is_used_once_even_by_a_call_that_fails(style, refund, paid):
    executor = Executor([inject(refund(), ToolFailure("The bank is closed."))])
    first = ask(style, executor).approval_id
    executor.approvals.approve(first, by=MARIA)

    assert ["closed" in style.resume(executor, first).observation for _ in range(2)] == [True] * 2
    assert ask(style, executor).approval_id != first
    assert paid == []


def test_a_reversible_tool_needs_approval_each_time_and_reuses_no_result(style, refund, paid):
    asked = []
    tool = refund(irreversible=False, needs_approval=True)
    with Executor([tool], approver=lambda r: not asked.append(r.id)).run("agent") as run:
        steps = [style.call(run, "refund", A) for _ in range(2)]

    assert (len(set(asked)), len(paid), steps[1].replayed) == (2, 2, False)


@pytest.mark.parametrize("lost", ["in the directory", "on re-entry", "at resume", "by the policy"])
def test_a_role_that_is_lost_after_approval_denies_the_call(style, refund, paid, lost):
    roles = {"sam": ["support"]}
    directory = roles.get if lost == "in the directory" else None
    executor = Executor([refund()], policy=Policy({"support": ["refund"]}, roles=directory))
    id = ask(style, executor).approval_id
    executor.approvals.approve(id, by=MARIA)

    roles["sam"] = []
    if lost == "on re-entry":
        assert ask(style, executor, principal=Principal("sam")).failure == "permission_denied"
    if lost == "by the policy":
        executor = Executor([refund()], policy=Policy({}))
    step = style.resume(executor, id, principal=Principal("sam") if lost == "at resume" else None)

    assert (step.failure, paid) == ("permission_denied", [])


@pytest.mark.parametrize("failure", ["permission_denied", "invalid_arguments"])
def test_what_changes_while_the_approver_thinks_is_checked_again(style, refund, paid, failure):
    fine = {"permission_denied": True, "invalid_arguments": True}
    executor = Executor(
        [refund(validate=lambda arguments: fine["invalid_arguments"])],
        policy=Policy({"support": {"refund": lambda arguments: fine["permission_denied"]}}),
        approver=lambda request: not fine.update({failure: False}),
    )

    assert (ask(style, executor).failure, paid) == (failure, [])


def test_nobody_can_change_the_arguments_meanwhile(style, refund, paid):
    given = dict(A)

    def meddle(request):
        given["amount"] = request.arguments["amount"] = 9999
        return True

    ask(style, Executor([refund()], approver=meddle), given)

    assert paid == [("A", 100)]


def test_a_changed_tool_does_not_inherit_an_approval(style, refund, paid):
    id = ask(style, Executor([refund()]), {"order": "A"}).approval_id
    Approvals().approve(id, by=MARIA)

    def dearer(order: str, amount: float = 5000, reason: str = ""):
        paid.append(amount)

    step = style.resume(Executor([style.tool(dearer, name="refund", irreversible=True)]), id)

    assert (step.failure, paid) == ("invalid_arguments", [])


@pytest.mark.parametrize("approved", [False, True])
def test_an_approval_expires(style, refund, paid, clock, approved):
    executor = Executor([refund()])
    id = ask(style, executor).approval_id
    if approved:
        executor.approvals.approve(id, by=MARIA)
    clock.advance(24 * 3600 + 1)

    with pytest.raises(ApprovalError, match="expired"):
        executor.approvals.approve(id, by=MARIA)
    assert (style.resume(executor, id).failure, paid) == ("approval_expired", [])
    with executor.run("agent", run_id="r", principal=SAM) as run:
        assert style.call(run, "refund", A).failure == "approval_expired"
        assert style.call(run, "refund", A).status == "waiting"


def test_who_may_approve(style, refund):
    executor = Executor([refund(approver_role="manager")])
    id = ask(style, executor).approval_id

    with pytest.raises(ApprovalError, match="role 'manager'"):
        executor.approvals.approve(id, by="tom")
    with pytest.raises(ApprovalError, match="someone else"):
        executor.approvals.approve(id, by=Principal("sam", ["manager"]))
    executor.approvals.approve(id, by=MARIA)
    with pytest.raises(ApprovalError, match="is approved"):
        executor.approvals.reject(id, by=MARIA)
    nameless = Executor([refund(approver_role="manager")], approver=lambda request: True)
    assert ask(style, nameless, run_id="other").failure == "approval_rejected"


def test_a_rejection_stands_and_the_model_hears_why(style, refund):
    executor = Executor([refund()])
    executor.approvals.reject(ask(style, executor).approval_id, by=MARIA, reason="Out of warranty.")

    with executor.run("agent", run_id="r", principal=SAM) as run:
        steps = [style.call(run, "refund", A) for _ in range(2)]

    assert all("Out of warranty." in step.observation for step in steps)
    assert len(executor.approvals.list(all=True)) == 1


def test_the_request_shows_what_a_person_needs(style, refund):
    executor = Executor([refund(sensitive=["order"])])
    with executor.run("agent", principal=SAM) as run:
        style.call(run, "nothing", confidence=0.2)
        style.call(run, "refund", A | {"reason": f"ann@example.com sent {KEY}"}, confidence=0.8)

    (request,) = executor.approvals.list()
    shown = {"order": "[REDACTED]", "amount": 100, "reason": "ann@example.com sent [REDACTED]"}
    assert (request.arguments, request.confidence, request.step) == (shown, 0.8, 2)
    assert request.earlier_flags == run.summary()["flagged_details"]
    assert request.run_id == run.run_id


def test_low_confidence_can_wait_and_cannot_be_talked_up(style, refund, paid):
    tool = refund(irreversible=False, approve_low_confidence=True, confidence_threshold=0.9)
    executor = Executor([tool])

    assert ask(style, executor, confidence=0.85).status == "waiting"
    assert ask(style, executor, confidence=0.99).status == "waiting"
    assert ask(style, executor, {"order": "B"}, confidence=0.9).ok
    assert paid == [("B", 10)]


def test_approval_can_depend_on_the_arguments(style, refund):
    executor = Executor([refund(needs_approval=lambda arguments: arguments["amount"] > 50)])
    forgetful = Executor([refund(needs_approval=lambda arguments: None)])

    assert ask(style, executor, {"order": "B"}).ok
    assert ask(style, executor).status == "waiting"
    assert ask(style, forgetful, {"order": "C"}).status == "waiting"


def test_decisions_made_elsewhere_are_announced_once(style, refund, paid):
    executor = Executor([refund()], on_decision=lambda decided: executor.resume(decided.id))
    Approvals().approve(ask(style, executor).approval_id, by=MARIA)

    assert [len(executor.approvals.poll()) for _ in range(2)] == [1, 0]
    assert paid == [("A", 100)]


def test_finishing_withdraws_what_still_waits(style, refund, paid):
    executor = Executor([refund()])
    with executor.run("agent") as run:
        id = style.call(run, "refund", A).approval_id
        executor.approvals.approve(id, by=MARIA)
        run.finish(success=False)

    with pytest.raises(RunStopped, match="finished"):
        style.resume(executor, id)
    assert (executor.approvals.get(id).state, paid) == ("withdrawn", [])


def test_finishing_says_which_approval_it_withdraws(style, refund, ledger, caplog):
    with Executor([refund()]).run("agent") as run:
        id = style.call(run, "refund", {"order": "A"}).approval_id
        run.finish(success=True)

    assert caplog.text.count(f"withdrew the approval for refund ({id})") == 1


def test_a_runs_id_is_told_from_a_requests(style, refund):
    executor = Executor([refund()])
    with executor.run("agent") as run:
        style.call(run, "refund", {"order": "A"})

    with pytest.raises(ApprovalError, match="is a run's id"):
        style.resume(executor, run.run_id)
