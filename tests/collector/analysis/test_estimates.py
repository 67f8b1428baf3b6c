"""The estimate of stored runs, and the commands' use of it."""

import random

import pytest

from lusser_collector import Filter
from lusser_collector.client import connect
from lusser_collector.common.records import Verdict
from tests.collector.analysis.samples import one, rows, run, step, store


def unjudged(rate, count=400, version="v1", reported=None):
    """Runs that all end normally, and whether each succeeded. Some failed ones have a flag."""
    chance = random.Random(version)
    truth = {f"{version}-{number}": chance.random() < rate for number in range(count)}
    flagged = {id for id, good in truth.items() if not good and chance.random() < 0.4}
    runs = [
        run(reported, *[step(failure="timeout")] * (id in flagged), id=id, version=version)
        for id in truth
    ]
    return runs, truth


def judge(history, truth, filter, limit):
    ids = history.runs(filter, limit=limit)["run_id"].to_pylist()
    with connect() as connection:
        connection.judge([Verdict(id, truth[id], source="person") for id in ids])


def test_judging_flagged_runs_gives_no_rate_and_the_audit_that_it_asks_for_does():
    runs, truth = unjudged(0.5)
    history = store([*runs, *[run(None, ending="stopped")] * 100, run(None, ending="waiting")])
    judge(history, truth, Filter(flagged=True), 60)

    before = one(history.estimate())
    assert (before["estimated_completion"], before["low"], before["high"]) == (None, None, None)
    assert before["reading"] == "80.0% ended normally; whether they succeeded is unknown."
    assert (before["at_least"], before["at_most"]) == (0, 340 / 500)

    judge(history, truth, Filter(audit=True), before["verdicts_needed"])
    after = one(history.estimate())
    assert after["low"] < sum(truth.values()) / 500 < after["high"] <= after["low"] + 0.2
    assert (after["verdicts_needed"], after["advice"], after["waiting"]) == (0, None, 0)
    assert one(history.completion())["low"] > after["high"]


def test_a_history_that_is_all_judged_is_counted_and_an_empty_one_is_unknown():
    assert one(store([run(None, ending="waiting")]).estimate())["estimated_completion"] is None

    found = one(store([run(True), run(True), run(False), run(None, ending="failed")]).estimate())

    assert [found[name] for name in ("estimated_completion", "low", "high")] == [0.5] * 3
    assert (found["unjudged"], found["verdicts_needed"]) == (0, 0)


def test_a_few_unjudged_runs_among_judged_ones_bound_the_rate():
    found = one(store([*[run(True)] * 6, *[run(False)] * 3, run(None)]).estimate())

    assert (found["low"], found["high"]) == (0.6, 0.7)
    assert 0.6 < found["estimated_completion"] < 0.7


def test_reports_of_success_give_way_to_an_audit_once_they_are_overturned():
    runs, truth = unjudged(0.5, 200, reported=True)
    history = store(runs)
    assert one(history.estimate())["estimated_completion"] == 1

    judge(history, truth, Filter(flagged=True), 5)
    assert one(history.estimate())["estimated_completion"] is None

    judge(history, truth, Filter(audit=True), 70)
    found = one(history.estimate())
    assert found["low"] < sum(truth.values()) / 200 < found["high"] < 0.7


def test_new_runs_widen_the_interval_until_their_share_of_the_audit_is_judged():
    (old, truth), (new, more) = unjudged(0.9, 300), unjudged(0.1, 100, "v2")
    history = store(old)
    judge(history, truth, Filter(audit=True), 80)
    store(new)
    rate = (sum(truth.values()) + sum(more.values())) / 400

    waiting = one(history.estimate())
    assert waiting["waiting"] and waiting["low"] < rate < waiting["high"]

    judge(history, truth | more, Filter(audit=True), waiting["waiting"])
    caught_up = one(history.estimate())
    assert not caught_up["waiting"] and caught_up["low"] < rate < caught_up["high"]


@pytest.fixture
def two_versions():
    (good, truth), (bad, more) = unjudged(0.9, 200), unjudged(0.5, 200, "v2")
    history = store([*good, *bad, run(None, version=None)])
    for version in ("v1", "v2"):
        judge(history, truth | more, Filter(audit=True, version=version), 60)
    return history


def test_a_group_has_the_estimate_that_its_filter_has(two_versions):
    names = ("estimated_completion", "low", "high", "audited")
    *groups, nameless = rows(two_versions.estimate(by="version"), *names)

    for version, group in zip(("v1", "v2"), groups, strict=True):
        [alone] = rows(two_versions.estimate(Filter(version=version)), *names)
        assert group == pytest.approx(alone)
    assert nameless == (None, None, None, 0)
    [day], [whole] = (rows(two_versions.estimate(by=by), *names) for by in ("day", ()))
    assert day == pytest.approx(whole)


def test_a_filter_that_drops_the_judged_failures_gives_no_estimate(two_versions):
    found = one(two_versions.estimate(Filter(outcome="completed")))

    assert found["estimated_completion"] is None and "`outcome`" in found["advice"]


def test_compare_gives_the_difference_of_the_estimates_beside_its_own(two_versions):
    found = one(two_versions.compare(Filter(version="v1"), Filter(version="v2")))

    assert found["estimated_result"] == "worse"
    assert found["estimated_low"] < -0.4 < found["estimated_high"] < -0.2 < found["difference"]


def test_the_gate_on_the_estimate_fails_what_the_gate_on_finishing_passes(two_versions):
    def gates(filter, floor, **more):
        table = two_versions.check(
            filter, min_completion=floor, min_estimated_completion=floor, **more
        )
        passed = dict(rows(table, "gate", "passed"))
        return passed["completion"], passed["estimated completion"]

    assert gates(Filter(version="v1"), 0.7) == (True, True)
    assert gates(Filter(version="v2"), 0.7) == (True, False)
    assert gates(Filter(unreviewed=True), 0.1) == (True, False)
    rate = one(two_versions.estimate(Filter(version="v2")))["estimated_completion"]
    assert gates(Filter(version="v2"), rate - 0.01) == (True, True)
    assert gates(Filter(version="v2"), rate - 0.01, strict=True) == (True, False)
