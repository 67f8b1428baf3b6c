"""The filter for a figure selects exactly the runs that the figure counts."""

import random

import pytest

from lusser_collector import Filter
from lusser_collector.analysis.hints import choices, run_counts, steps_in_question, why_empty
from lusser_collector.errors import BadInput
from tests.collector.analysis.samples import one, rows, run, step, store


def ids(history, **conditions):
    return sorted(history.runs(Filter(**conditions), limit=None)["run_id"].to_pylist())


@pytest.fixture
def mixed():
    chance = random.Random(7)

    def call():
        tool = chance.choice(["get_order", "refund", "cancel"])
        return chance.choice(
            [
                step(tool),
                step(tool),
                step(tool, "timeout"),
                step(tool, "tool_error", error=f"no order A-{chance.randrange(99)}"),
                step(tool, "tool_error", error="the bank is shut"),
                step(tool, "invalid_arguments", invalid=chance.sample(["id", "sum", "to"], 2)),
            ]
        )

    return store(
        run(
            chance.choice([True, False, None]),
            *(call() for _ in range(chance.randrange(4))),
            ending=chance.choice(["completed", "completed", "stopped", "cancelled"]),
            expected=chance.choice([None, ["get_order"], ["refund"]]),
            version=chance.choice(["v1", None]),
        )
        for _ in range(60)
    )


def test_figures_that_count_runs(mixed):
    total = one(mixed.completion())
    counted = [
        (total["finished"], {"outcome": "finished"}),
        (total["finished"] - total["completed"], {"outcome": "unsuccessful"}),
        (total["verified"], {"outcome": "finished", "verified": True}),
    ]
    for version, runs in rows(mixed.completion(by="version"), "version", "runs"):
        counted.append((runs, {"where": {"version": version}}))
    for tool, failure, runs in rows(mixed.first_failures(), "tool", "failure", "runs"):
        first = {"tool": tool, "failure": failure, "first_failure": True}
        counted.append(
            (runs, {"outcome": "unsuccessful"} | (first if tool else {"failure": "none"}))
        )
    paths = rows(mixed.paths(), "finding", "tool", "runs")
    counted += [(runs, {"deviation": finding, "tool": tool}) for finding, tool, runs in paths]

    assert len({finding for finding, _, _ in paths}) == 3
    for runs, conditions in counted:
        assert mixed.count(Filter(**conditions)) == runs > 0, conditions


def test_figures_that_count_calls(mixed):
    counts = run_counts(mixed, Filter(), "result")
    counts |= run_counts(mixed, Filter(), failure="any")
    counts |= run_counts(mixed, Filter(), "tool", "argument", failure="invalid_arguments")
    counts |= run_counts(mixed, Filter(), "tool", "failure", "error")

    assert (
        frozenset({"tool": "refund", "failure": "tool_error", "error": "no order #"}.items())
        in counts
    )
    for conditions, runs in counts.items():
        if None not in dict(conditions).values():
            assert mixed.count(Filter(**dict(conditions))) == runs, conditions


def test_one_step_meets_all_the_conditions_and_is_the_one_in_question():
    late = step("refund", "tool_error", error="no order A-17")
    history = store(
        [
            run(False, step("get_order", "timeout"), step("refund"), late, id="late"),
            run(
                False,
                step("get_order", "tool_error", error="no order B-2"),
                step("refund"),
                id="other",
            ),
        ]
    )

    assert ids(history, error="no order Z-9") == ["late", "other"]
    assert ids(history, tool="refund", failure="any") == ["late"]
    assert ids(history, error="no order #", first_failure=True) == ["other"]
    found = steps_in_question(history, Filter(tool="refund", failure="any"), ["late", "other"])
    assert rows(found, "run_id", "step") == [("late", 3)]
    assert "Choose from no order #" in why_empty(history, Filter(error="no orders"))


def test_attributes_are_offered_as_conditions():
    history = store([run(attributes={"region": "eu", "tier": 2}), run(attributes={"region": "eu"})])

    assert rows(choices(history, "where", 10), "value", "count") == [
        ("region=eu", 2),
        ("tier=2", 1),
    ]


def test_the_review_load_is_among_all_runs_when_the_doubtful_ones_were_judged():
    doubtful = [run(number < 2, step(confidence=0.9992)) for number in range(8)]
    sure = [run(True if number < 2 else None, step(confidence=0.99999)) for number in range(32)]
    curve = {row["threshold"]: row for row in store(doubtful + sure).thresholds().to_pylist()}

    assert curve[0.999]["flagged"] == 0
    assert [curve[0.9995][name] for name in ("flagged", "review_load", "precision")] == [
        8,
        0.2,
        0.75,
    ]


def test_a_comparison_of_several_agents_warns_and_lists_lost_tasks_first():
    history = store(
        run(good, agent=agent, version=version, task=f"{agent}-{task}")
        for agent in ("billing", "support")
        for task in range(4)
        for version, good in (("v1", task == 3), ("v2", task != 3), ("v2", True))
    )

    pooled = one(history.compare(Filter(version="v1"), Filter(version="v2")))
    assert "2 agents (billing, support)" in pooled["warnings"][0]
    assert [task["change"] for task in pooled["changed_tasks"]][:3] == [-0.5, -0.5, 1]
    sides = Filter(agent="billing", version="v1"), Filter(agent="support", version="v2")
    assert not one(history.compare(*sides))["warnings"]


@pytest.mark.parametrize(
    "query",
    [
        "pivot runs on outcome using count(*) group by version",
        "from (pivot (select 'é', version, outcome from runs) on outcome using count(*)) -- end",
        "pivot runs on outcome, agent || '' using count(*) group by version;",
    ],
)
def test_a_pivot_runs(query):
    [row] = store([run(True), run(True), run(False)]).sql(query).to_pylist()

    assert list(row.values())[-2:] == [2, 1]


@pytest.mark.parametrize(
    ("query", "told"),
    [
        ("pivot 'runs.csv' on outcome", "not files"),
        ("pivot runs on repeat(outcome, total_steps)", "needs a size"),
        ("create table copy as pivot runs on outcome", "read-only"),
        ("pivot runs on outcome; select 1", "read-only"),
        ("select 'é',\n 'é' frm x y", "at line 2, column 10"),
    ],
)
def test_a_pivot_is_checked_and_a_syntax_error_has_a_place(query, told):
    with pytest.raises(BadInput, match=told):
        store([run()]).sql(query)
