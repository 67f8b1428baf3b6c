"""The audit's order, and the estimator on simulated outcomes."""

import hashlib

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
