"""The audit's order, and the estimator on simulated outcomes."""

import hashlib

import numpy as np
import pytest

from benchmarks.audit.repeats import Review, estimate, repeat
from lusser_collector import Filter
from tests.collector.analysis.samples import run, step, store


def ids(history, filter, limit=None):
    return history.runs(filter, limit=limit)["run_id"].to_pylist()


def test_the_audit_lists_the_runs_that_need_a_verdict_in_a_fixed_order():
    names = [f"r{number}" for number in range(30)]
    history = store(
        [run(None, *[step(failure="timeout")] * (n % 2), id=id) for n, id in enumerate(names)]
        + [run(None, ending=ending) for ending in ("failed", "stopped", "waiting", "cancelled")]
        + [run(True), run(False)]
    )
    order = sorted(names, key=lambda id: hashlib.md5(f"audit:{id}".encode()).hexdigest())

    assert ids(history, Filter(audit=True)) == order
    history.judge(order[1], False)
    assert ids(history, Filter(audit=True), 2) == [order[0], order[2]]


def test_an_agent_whose_own_reports_were_overturned_is_audited_too():
    history = store([run(True, id=f"{agent}{n}", agent=agent) for agent in "ab" for n in range(6)])
    for id in ("a0", "a1", "b0"):
        history.judge(id, False, source="person")
    assert not history.count(Filter(audit=True))

    history.judge("a2", False, source="person")
    history.judge("a3", True, judged_by="grader")

    assert sorted(ids(history, Filter(audit=True))) == ["a4", "a5"]


def simulated(runs=600, failure_rate=0.4):
    """Outcomes, and a risk that is calibrated and useful."""
    random = np.random.default_rng(1)
    risk = random.beta(failure_rate, 1 - failure_rate, runs)
    return random.random(runs) < risk, risk


@pytest.mark.parametrize("turned", [lambda risk: risk, lambda risk: 1 - risk, np.zeros_like])
def test_the_interval_holds_beside_biased_reviews_whatever_the_risk(turned):
    failed, risk = simulated()

    found = repeat(failed, risk, Review(60), 1000, lambda _: turned(risk))

    assert found.answered == 1 and 0.93 <= found.coverage <= 0.97
    assert abs(found.bias) < 0.02 and found.verdicts_bias < -0.15


def test_a_useful_risk_narrows_the_interval():
    failed, risk = simulated()

    with_risk = repeat(failed, risk, Review(60), 100)
    without = repeat(failed, risk, Review(60), 100, lambda _: risk * 0)

    assert with_risk.margin < 0.85 * without.margin


@pytest.mark.parametrize(("missed", "audited"), [(0.02, 100), (0.04, 50), (0.1, 20)])
def test_the_interval_allows_for_rare_failures_that_a_nearly_perfect_risk_misses(missed, audited):
    place = np.linspace(0, 1, 1500)

    found = repeat(place < 0.3 + missed, np.where(place < 0.3, 0.99, 0.02), Review(audited), 300)

    assert found.coverage >= 0.93


@pytest.mark.parametrize("review", [Review(60, skipped=0.3), Review(60, late=0.2)])
def test_skipped_and_new_runs_widen_the_interval_enough(review):
    found = repeat(*simulated(), review, 300)

    assert found.answered > 0.95 and found.coverage >= 0.93


@pytest.mark.parametrize("worst", [0.1, 0.3, 0.5, 0.7])
def test_judging_only_the_worst_runs_gives_no_estimate(worst):
    found = repeat(*simulated(), Review(0, worst=worst), 200)

    assert found.answered < 0.03


def test_an_audit_without_a_failure_does_not_claim_certainty():
    success = np.array([1.0] * 50 + [np.nan] * 10_000)

    found = estimate(success, np.zeros(len(success)))

    assert (found.rate, found.high) == (1, 1) and 0.9 < found.low < 0.94
