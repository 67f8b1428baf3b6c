import random
from contextlib import suppress
from dataclasses import asdict

import pytest

import lusser
from lusser_collector import Filter, History
from tests.collector.analysis.samples import model, one, rows, run, step, store


def only(**limits):
    return lusser.Budget(**dict.fromkeys(asdict(lusser.Budget())) | limits)


@lusser.tool(polling=True)
def poll(key: int) -> str:
    """Ask whether the job with this key has ended, as often as needed."""
    return "pending"


@lusser.tool
def read(key: int) -> int:
    """Read the stored number under one key. Even keys are missing."""
    if key % 2 == 0:
        raise lusser.ToolFailure("missing")
    return key


@lusser.tool
def erase(key: int) -> None:
    """Remove everything that belongs to a customer, for administrators."""


def play(version, budget):
    """The same simulated runs each time, whatever the answers."""
    policy = lusser.Policy({"agent": ["poll", "read"]})
    executor = lusser.Executor([poll, read, erase], policy=policy)
    principal = lusser.Principal("p", roles=["agent"])
    for seed in range(15):
        chance = random.Random(seed)
        options = {"version": version, "task": str(seed), "budget": budget, "principal": principal}
        with suppress(lusser.RunStopped), executor.run("a", **options) as live:
            for _ in range(chance.randrange(12)):
                tokens = chance.randrange(100)
                live.record_model("m", input_tokens=tokens, output_tokens=5, cost_usd=1 / 64)
                live.call(chance.choice(["poll", "read", "erase"]), {"key": chance.randrange(2)})


def test_it_stops_the_runs_that_the_executor_stops_at_the_same_call():
    history, free = History(), Filter(version="free")
    play("free", only())
    for rule, limit in {
        "max_calls": 6,
        "max_same_call": 2,
        "max_failures_in_a_row": 3,
        "max_denials_in_a_row": 2,
        "max_tokens": 300,
        "max_cost_usd": 5 / 64,
    }.items():
        play(rule, only(**{rule: limit}))
        live = history.sql(
            """
            select count(*) as runs, sum(free.total_steps - live.total_steps + 1)::int as calls,
                sum(free.cost_usd - live.cost_usd) as cost
            from runs as live join runs as free using (task)
            where live.version = ? and free.version = 'free' and live.outcome = 'stopped'""",
            [rule],
        )

        found = history.backtest(only(**{rule: limit}), free)
        stopped = rows(found, "rule", "runs_stopped", "calls_saved", "cost_saved_usd")[1]
        assert stopped == (rule, *one(live).values())


def test_loops_time_and_unknown_prices():
    history = store(
        [
            run(True, *[step(arguments={})] * 4, id="loops"),
            run(False, step(ms=2000), step(), step(), id="slow"),
            run(False, model("unlisted", cost=None), step(), id="unpriced"),
        ]
    )

    found = history.backtest(only(timeout=1, max_cost_usd=5), stop_on_loop=True)
    assert rows(found, "rule", "runs_stopped", "good_runs_lost", "calls_saved", "lost_runs") == [
        ("any", 3, 1, 5, ["loops"]),
        ("loop", 1, 1, 2, ["loops"]),
        ("timeout", 1, 0, 2, []),
        ("unknown price", 1, 0, 1, []),
    ]
    assert found["cost_saved_usd"][0].as_py() is None
    with pytest.raises(lusser.LusserError, match="no rule"):
        history.backtest(only())


def test_retries():
    attempts = iter([False, False, True, True])

    @lusser.tool(safe_to_retry=True)
    def fetch(page: int) -> str:
        """Download one page of the catalogue from a server that is often busy."""
        if not next(attempts):
            raise lusser.ToolFailure("busy", retryable=True)
        return "page"

    with lusser.Executor([fetch]).run("a") as live:
        assert live.call("fetch", {"page": 1}).attempts == 3
        live.call("fetch", {"page": 2})

    assert one(History().backtest(only(max_retries=2)))["runs_stopped"] == 0
    found = History().backtest(only(max_retries=1))
    assert rows(found, "rule", "calls_saved") == [("any", 1), ("max_retries", 1)]
