import asyncio
import sys

import pytest

import lusser
from lusser.trials import run_trials
from lusser_collector import History


def test_no_trial_is_answered_from_anothers_ledger():
    paid = []

    @lusser.tool(idempotency_key=lambda arguments: arguments["order"])
    def refund(order: str) -> str:
        """Pay back the whole price of one order, once."""
        paid.append(order)
        return "paid"

    def solve(run, order):
        return all(run.call("refund", {"order": order}).ok for _ in range(2))

    trials = run_trials(solve, {"a": "A1", "b": "B2"}, agent="x", trials=3, tools=[refund])

    assert paid == ["A1", "B2"] * 3
    assert [(trial.task, trial.number, trial.success) for trial in trials[:3]] == [
        ("a", 1, True),
        ("b", 1, True),
        ("a", 2, True),
    ]
    assert History().consistency()["pass_hat_k"].to_pylist() == [1, 1, 1]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_crash_is_one_failed_and_verified_trial(is_async):
    def solve(run, task):
        match task:
            case "raises":
                raise KeyError("x")
            case "exits":
                sys.exit(0)
            case "overspends":
                while True:
                    run.call("anything")
        return {"wins": True, "loses": False, "talks": "Done!", "unjudged": None}[task]

    async def solve_later(run, task):
        await asyncio.sleep(0)
        return solve(run, task)

    tasks = ["raises", "exits", "overspends", "talks", "loses", "wins", "unjudged"]
    trials = run_trials(
        solve_later if is_async else solve,
        tasks,
        agent="x",
        trials=1,
        budget=lusser.Budget(max_calls=2),
    )

    assert [trial.success for trial in trials] == [False] * 5 + [True, None]
    assert [trial.error is not None for trial in trials] == [True] * 4 + [False] * 3
    stored = History().sql("select outcome, verified from runs order by started_at").to_pylist()
    assert [tuple(row.values()) for row in stored] == [
        *[("failed", True)] * 5,
        ("completed", True),
        ("completed", False),
    ]


def test_an_async_agents_traced_calls_join_its_trial():
    @lusser.trace
    async def look_up():
        return 1

    async def solve(run, task):
        return await look_up() == 1

    run_trials(solve, ["t"], agent="x", trials=2)

    assert History().runs()["total_steps"].to_pylist() == [1, 1]


def test_ctrl_c_ends_all_the_trials():
    def solve(run, task):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_trials(solve, ["a", "b"], agent="x")
    assert History().runs()["outcome"].to_pylist() == ["cancelled"]
