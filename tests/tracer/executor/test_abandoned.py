"""A call that still waits when its run is over must not pass unseen."""

from contextlib import suppress

import pytest

import lusser
from tests.tracer.stored import rows

NEVER_RAN = "This call never ran. It was still waiting when the run ended."


@lusser.tool(irreversible=True)
def refund(order: str) -> str:
    """Give the money for one order back."""
    return "refunded"


@pytest.mark.parametrize("end", ["finish", "finish after leaving", "a limit"])
def test_an_approved_call_that_is_never_resumed_is_flagged(end):
    executor = lusser.Executor([refund])
    with executor.run("shop", budget=lusser.Budget(max_calls=1)) as run:
        step = run.call("refund", {"order": "A"})
    executor.approvals.approve(step.approval_id, by="bo")
    assert rows("select outcome, flagged from runs") == [("waiting", False)]

    if end == "finish after leaving":
        run.finish(success=True)
    else:
        with suppress(lusser.RunStopped), executor.run("shop", run_id=run.run_id) as run:
            run.finish() if end == "finish" else run.call("refund", {"order": "B"})

    first = rows("select status, failure, error, attempts, flags from steps where step = 1")
    assert first == [("failed", "approval_expired", NEVER_RAN, 0, ["failed_step"])]
    outcome = "stopped" if end == "a limit" else "completed"
    assert rows("select outcome, flagged from runs") == [(outcome, True)]
    assert run.summary()["flagged_details"][0]["step"] == 1


def test_a_run_that_crashed_can_still_be_resumed():
    executor = lusser.Executor([refund], approver=lambda _: None)
    with suppress(ZeroDivisionError), executor.run("shop") as run:
        run.call("refund", {"order": "A"})
        raise ZeroDivisionError

    assert rows("select status from steps") == [("waiting",)]
