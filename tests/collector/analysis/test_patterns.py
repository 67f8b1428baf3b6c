"""Patterns of failure, and the report's test of risk and signals."""

import random

import pytest
from sklearn.metrics import roc_auc_score

from lusser_collector import Filter
from tests.collector.analysis.samples import MIDNIGHT, one, rows, run, step, store


def refund(number, slip=None, *, judged=True, **labels):
    """A run that was asked to refund an order, and that does so unless it slips."""
    order = {"order": f"A-{1000 + number % 4}"}
    changes = {
        None: [step("refund", arguments=order | {"amount": 20})],
        "missing": [],
        "amount": [step("refund", arguments=order | {"amount": 200})],
        "error": [step("refund", "tool_error", arguments=order | {"amount": 20})],
    }
    changes["extra"] = [*changes[None], step("cancel", arguments=order)]
    calls = (step("get_order", arguments=order), *changes[slip])
    request = f"Refund 20 dollars of order {order['order']}, please."
    return run(not slip if judged else None, *calls, input=request, minute=number, **labels)


@pytest.fixture
def history():
    slips = ["missing"] * 5 + ["amount"] * 4 + ["extra"] * 3 + ["error"] * 2
    return store(
        [refund(number, version=f"v{1 + number % 5 // 4}") for number in range(40)]
        + [refund(100 + number, slip, id=f"{slip}{number}") for number, slip in enumerate(slips)]
        + [refund(200, "missing", judged=False, id="silent", version="v2")]
        + [refund(201, judged=False, version="v2"), run(None, ending="stopped", agent="other")]
    )


def test_patterns_are_ranked_by_completions_lost_and_each_has_its_filter(history):
    patterns = history.patterns()

    assert rows(patterns, "pattern", "failed", "likely_failed") == [
        ("missing_effect:refund", 5, 1),
        ("differing_argument:refund:amount", 4, 0),
        ("extra_effect:cancel", 3, 0),
        ("tool_error:refund", 2, 0),
        ("stopped", 1, 0),
    ]
    for row in patterns.to_pylist():
        selected = history.runs(Filter(pattern=row["pattern"]))["run_id"].to_pylist()
        assert len(selected) == row["runs"] and {*row["example_runs"]} <= {*selected}
    first = one(history.patterns(limit=1))
    assert first["title"] == "A call to refund is missing"
    assert first["completions_lost"] == pytest.approx(5 + one(history.run("silent"))["risk"])
    assert first["share"] == pytest.approx(
        first["completions_lost"] / (first["completions_lost"] + 10)
    )
    assert first["example_runs"] == ["missing4", "missing3", "missing2"]
    assert [(first[end] - MIDNIGHT).seconds for end in ("first_seen", "last_seen")] == [6000, 12000]
    assert first["versions"] == [
        {"version": "v1", "runs": 5, "share": 5 / 47},
        {"version": "v2", "runs": 1, "share": 1 / 10},
    ]


def test_a_run_that_is_judged_good_leaves_its_pattern(history):
    history.judge("silent", True)

    assert not history.count(Filter(pattern="missing_effect:refund", version="v2"))


def test_risk_and_signals_are_tested_on_the_verdicts(history):
    judged = history.sql("select outcome = 'failed', round(risk, 3) from runs where verified")

    quality = one(history.risk_quality())
    signals = {row["signal"]: row for row in history.signals().to_pylist()}

    assert quality["auroc"] == pytest.approx(roc_auc_score(*judged.to_pydict().values()), abs=0.01)
    assert (quality["runs"], quality["result"]) == (54, "better than chance")
    assert (signals["ended_on_error"]["runs"], signals["ended_on_error"]["precision"]) == (2, 1)
    assert (signals["no_calls"]["seen"], signals["no_calls"]["precision"]) == (1, None)
    assert one(history.risk_quality(Filter(version="v2")))["result"] == "too few runs"


def test_risk_is_called_no_better_than_chance_when_verdicts_are_coin_flips():
    coin = random.Random(1)
    history = store([run(coin.random() < 0.5, step(), id=f"r{number}") for number in range(80)])

    quality = one(history.risk_quality())

    assert quality["result"] == "no better than chance" and "Do not rely" in quality["reading"]
