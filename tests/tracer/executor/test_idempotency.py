import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field, SecretStr

import lusser
from lusser import ApprovalError, Budget, Executor, LusserError, RunStopped, ToolContext
from lusser.testing import inject
from tests.tracer.executor.helpers import endings, until

pytestmark = pytest.mark.usefixtures("ledger")
A, B = {"order": "A"}, {"order": "B"}


def yes(request):
    return True


def test_a_repeat_gets_the_stored_result(style, refund, paid):
    executor = Executor([refund()], approver=yes)
    with executor.run("agent") as run:
        first, second, third = (style.call(run, "refund", A) for _ in range(3))
    with executor.run("agent") as run:
        another_run = style.call(run, "refund", A)

    assert (second.value, second.replayed, second.attempts) == (first.value, True, 0)
    assert "nothing was done again" in second.observation
    assert (third.failure, another_run.replayed, len(paid)) == ("loop", False, 2)


class Payment(BaseModel):
    amount: Decimal
    pin: SecretStr = SecretStr("1")
    reference: str = Field(default_factory=lambda: uuid4().hex)


def test_a_call_is_known_by_its_validated_arguments(style):
    def pay(payment: Payment): ...

    spellings = [{"amount": "10.0"}, {"amount": 10, "pin": "1"}, {"amount": 10, "pin": "2"}]
    with Executor([style.tool(pay, irreversible=True)], approver=yes).run("agent") as run:
        steps = [style.call(run, "pay", {"payment": payment}) for payment in spellings]

    assert [step.replayed for step in steps] == [False, True, False]


def test_a_custom_key_spans_runs(style, refund, paid):
    executor = Executor([refund(needs_approval=False, idempotency_key=lambda a: a["order"])])

    def ask(arguments, principal):
        with executor.run("agent", principal=principal) as run:
            return style.call(run, "refund", arguments)

    assert [ask(A, "sam").replayed for _ in range(2)] == [False, True]
    assert ask(A | {"amount": 5}, "sam").failure == "idempotency_conflict"
    assert ask(A, "tom").failure == "idempotency_conflict"
    assert len(paid) == 1


def test_a_tool_failure_releases_the_claim_and_the_key_stays_the_same(style):
    keys = []

    def pay(context: ToolContext):
        keys.append(context.idempotency_key)
        if len(keys) == 1:
            raise lusser.ToolFailure("Declined.")

    with Executor([style.tool(pay, irreversible=True)], approver=yes).run("agent") as run:
        assert [style.call(run, "pay").failure for _ in range(2)] == ["tool_error", None]

    assert keys[0] == keys[1] is not None


@pytest.mark.parametrize("happened", [True, False])
def test_after_a_lost_response_the_tool_waits_for_a_person(style, refund, paid, captured, happened):
    fault = "lost_response" if happened else "timeout"
    executor = Executor([inject(refund(safe_to_retry=True, fallback="no"), fault)], approver=yes)
    with executor.run("agent", run_id="r") as run:
        lost = style.call(run, "refund", A | {"reason": "broken"})
        reworded = style.call(run, "refund", A | {"reason": "it broke"})

    assert (lost.failure, lost.attempts, reworded.status) == ("outcome_unknown", 1, "waiting")
    assert (len(paid), endings(captured)) == (happened, ["waiting"])
    (unknown,) = executor.approvals.list()
    assert (unknown.state, unknown.id) == ("unknown", lost.approval_id)
    assert reworded.approval_id == unknown.id

    executor.approvals.settle(unknown.id, happened=happened, result="refunded A", by="maria")
    with executor.run("agent", run_id="r") as run:
        again = style.call(run, "refund", A | {"reason": "broken"})

    assert (again.value, again.replayed, len(paid)) == ("refunded A", happened, 1)
    with pytest.raises(ApprovalError, match="only an unknown outcome"):
        executor.approvals.settle(unknown.id, happened=False, by="maria")


@pytest.fixture
def held(paid):
    """A sync refund that has started, and pays when it is released."""
    started, release = threading.Event(), threading.Event()

    def refund(order: str):
        """Give the money for one order back."""
        started.set()
        release.wait(30)
        paid.append(order)
        return "refunded"

    yield refund, started, release
    release.set()


def test_a_late_result_settles_an_unknown_outcome(style, held, paid):
    refund, _, release = held
    executor = Executor([lusser.tool(refund, irreversible=True, timeout=0.02)], approver=yes)
    with executor.run("agent") as run:
        step = style.call(run, "refund", A)
        assert (step.failure, style.call(run, "refund", B).status) == ("outcome_unknown", "waiting")
        with pytest.raises(ApprovalError, match="still running"):
            executor.approvals.settle(step.approval_id, happened=False, by="maria")

        release.set()
        until(lambda: not executor.approvals.list())
        assert style.call(run, "refund", A).value == "refunded"

    assert paid == ["A"]


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_a_client_that_disconnects_during_a_refund(held, paid, captured, kind):
    refund, started, release = held

    async def async_refund(order: str):
        """Give the money for one order back."""
        return await asyncio.to_thread(refund, order)

    tool = lusser.tool(name="refund", irreversible=True)(refund if kind == "sync" else async_refund)
    executor = Executor([tool], approver=yes)

    async def request():
        async with executor.run("agent", run_id="r") as run:
            return await run.acall("refund", A)

    async def main():
        task = asyncio.create_task(request())
        await asyncio.to_thread(started.wait, 30)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        release.set()
        await asyncio.to_thread(until, lambda: paid)
        if kind == "sync":
            await asyncio.to_thread(until, lambda: not executor.approvals.list())
        return await request()

    again = asyncio.run(main())

    assert (captured.steps[0].failure, endings(captured)[0]) == ("outcome_unknown", "cancelled")
    assert again.replayed if kind == "sync" else again.failure == "outcome_unknown"
    assert paid == ["A"]


def test_a_caller_cancelled_at_any_point_leaves_no_claim_held(paid):
    @lusser.tool(irreversible=True)
    async def refund(order: str):
        """Give the money for one order back."""
        paid.append(order)

    executor = Executor([refund], approver=yes)

    async def main():
        async with executor.run("agent") as run:
            for n in range(25):
                task = asyncio.create_task(run.acall("refund", {"order": str(n)}))
                await asyncio.sleep(n / 2000)
                task.cancel()
                await asyncio.wait([task])
                assert (await run.acall("refund", {"order": str(n)})).ok

    asyncio.run(main())

    assert paid == [str(n) for n in range(25)]


def test_parallel_twins_have_one_effect_and_parallel_others_go_ahead(paid):
    both = threading.Barrier(2)

    @lusser.tool(irreversible=True)
    def refund(order: str):
        """Give the money for one order back."""
        both.wait(30)
        paid.append(order)

    with Executor([refund], approver=yes).run("agent") as run, ThreadPoolExecutor(4) as pool:
        steps = list(pool.map(lambda given: run.call("refund", given), [A, A, B, B]))

    assert (sorted(paid), [step.status for step in steps]) == (["A", "B"], ["ok"] * 4)


def test_a_turn_replayed_after_restarts(style, refund, paid, captured):
    def turn():
        executor = Executor([refund()], approver=lambda r: r.arguments["order"] == "A" or None)
        with executor.run("agent", run_id="r", budget=Budget(max_calls=2)) as run:
            steps = [style.call(run, "refund", given) for given in (A, B)]
        assert run.summary()["total_steps"] == 2
        return [(step.step, step.status, step.approval_id) for step in steps]

    first = turn()
    assert [turn(), turn(), turn()] == [first] * 3
    lusser.Approvals().approve(first[1][2], by="maria")

    assert turn() == turn() == [first[0], (2, "ok", first[1][2])]
    assert paid == [("A", 10), ("B", 10)]


def test_a_denied_repeat_does_not_rewrite_the_step_that_ran(style, refund):
    for policy in (None, lusser.Policy({})):
        with Executor([refund()], approver=yes, policy=policy).run("agent", run_id="r") as run:
            step = style.call(run, "refund", A)

    assert (step.step, step.failure) == (2, "permission_denied")


def test_a_resumed_run_has_what_it_spent_and_its_budget(style, refund):
    executor = Executor([refund(irreversible=False)])
    with executor.run("agent", run_id="r", budget=Budget(max_tokens=100)) as run:
        run.record_model("m", input_tokens=60)
        style.call(run, "refund", A, confidence=0.1)
    with executor.run("agent", run_id="r") as run:
        assert style.call(run, "refund", B).step == 2
        run.record_model("m", input_tokens=60)
        with pytest.raises(RunStopped, match="max_tokens"):
            style.call(run, "refund", B)

    assert [step["step"] for step in run.summary()["flagged_details"]] == [1, 3]


@pytest.mark.parametrize(
    "other", [{"agent": "b"}, {"task": "u"}, {"principal": "tom"}, {"principal": None}]
)
def test_a_run_id_belongs_to_one_agent_task_and_principal(other):
    first = {"agent": "a", "task": "t", "principal": "sam", "run_id": "r"}
    with lusser.run(**first):
        pass

    with (
        pytest.raises(LusserError, match=f"another {next(iter(other))}"),
        lusser.run(**first | other),
    ):
        pass


@pytest.mark.parametrize("reason", ["finished", "max_calls"])
def test_an_ended_run_only_replays(style, refund, paid, captured, reason):
    executor = Executor([refund()], approver=yes)
    with executor.run("agent", run_id="r", budget=Budget(max_calls=1)) as run:
        style.call(run, "refund", A)
        if reason == "finished":
            run.finish()
        with pytest.raises(RunStopped, match=reason):
            style.call(run, "refund", B)

    with (
        pytest.raises(RunStopped, match=reason),
        executor.run("agent", run_id="r", budget=Budget()) as run,
    ):
        assert style.call(run, "refund", A).replayed
        style.call(run, "refund", B)

    assert len(paid) == 1
    assert endings(captured) == ["completed" if reason == "finished" else "stopped"] * 2


@pytest.mark.parametrize(
    ("key", "runs"), [(17, 1), (UUID(int=5), 1), (None, 0), ("", 0), (True, 0)]
)
def test_a_key_must_name_something(style, refund, paid, key, runs):
    executor = Executor([refund(needs_approval=False, idempotency_key=lambda arguments: key)])
    with executor.run("agent") as run:
        step = style.call(run, "refund", A)

    assert (len(paid), step.failure) == (runs, None if runs else "internal_error")


def test_an_interrupt_just_after_the_effect_keeps_the_claim(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    @lusser.tool(irreversible=True, needs_approval=False)
    def pay() -> str:
        """Pay the supplier for this month."""
        raise ConnectionError

    monkeypatch.setattr("lusser.execution.step_spans.note_attempt", interrupt)
    executor = lusser.Executor([pay])
    with pytest.raises(KeyboardInterrupt), executor.run("shop") as run:
        run.call("pay")

    assert [entry.state for entry in executor.approvals.list(all=True)] == ["unknown"]
