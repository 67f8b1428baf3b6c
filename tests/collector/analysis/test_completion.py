from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from statsmodels.stats.proportion import proportion_confint

from lusser import LusserError
from lusser_collector import Filter, History
from tests.collector.analysis.samples import MIDNIGHT, model, one, rows, run, step, store, trials


def test_no_runs_give_unknowns_and_not_zeros():
    report = History().report()

    total = one(report["completion"])
    assert (total["runs"], total["completion_rate"], total["low"]) == (0, None, None)
    assert one(report["compounding"])["predicted"] is None
    assert "pass_hat_k" in report["consistency"].column_names
    assert History().drop().num_rows == History().runs().num_rows == 0


@pytest.mark.parametrize("count", [1, 20])
def test_all_successes_leave_room_for_doubt(count):
    total = one(store([run()] * count).completion())

    assert (total["completion_rate"], total["high"]) == (1, 1)
    assert total["low"] == pytest.approx(proportion_confint(count, count, method="wilson")[0])


def test_only_finished_runs_count_and_the_verified_share_is_shown():
    history = store(
        [
            run(True),
            run(False),
            run(None),
            run(None, ending="stopped"),
            run(None, ending="cancelled"),
            run(None, ending="waiting"),
        ]
    )

    total = one(history.completion())
    assert (total["runs"], total["finished"], total["completed"]) == (6, 4, 2)
    assert (total["completion_rate"], total["verified_share"]) == (0.5, 0.5)


def test_trials_of_a_task_are_not_taken_as_independent():
    agreeing = trials({f"t{n}": "1111" if n % 2 else "0000" for n in range(20)})
    alone = [run(n % 2 == 0, version="alone") for n in range(80)]

    found = store(agreeing + alone).completion(by="version")
    assert rows(found, "version", "tasks", "effective_runs") == [("alone", 80, 80), ("v1", 20, 20)]


def test_by_any_label_attribute_or_time():
    history = store(
        [
            run(True, model("big"), attributes={"a.b/c": "x", "runs": 1}),
            run(False, model("small"), attributes={"a.b/c": "y"}, minute=61),
            run(True, minute=3 * 24 * 60),
        ]
    )

    assert rows(history.completion(by="model"), "model", "completed") == [
        ("big", 1),
        ("small", 0),
        (None, 1),
    ]
    assert rows(history.completion(by="a.b/c"), "a.b/c") == [("x",), ("y",), (None,)]
    assert history.completion(by=["hour", "agent"]).num_rows == 3
    days = rows(history.completion(by="day"), "day", "runs")
    assert days == [(MIDNIGHT, 2), (MIDNIGHT + timedelta(days=3), 1)]
    assert rows(history.completion(by="attributes.runs"), "attributes.runs") == [("1",), (None,)]
    with pytest.raises(LusserError, match=r"Write attributes\.runs"):
        history.completion(by="runs")
    with pytest.raises(LusserError, match=r"'regoin'.*version.*a\.b/c"):
        history.completion(by="regoin")


def test_the_trend_fits_the_data_and_an_empty_bucket_is_absent():
    minutes = [run(minute=n, version="minutes") for n in range(50)] * 2
    days = [run(minute=day * 1440, version="days") for day in (0, 1, 6)]
    history = store(minutes + days)

    fine = history.completion(Filter(version="minutes"), by="time")
    assert set(rows(fine, "bucket_seconds", "runs")) == {(300, 10)}
    coarse = history.completion(Filter(version="days"), by="time")
    assert rows(coarse, "time", "bucket_seconds") == [
        (MIDNIGHT + timedelta(days=day), 86400) for day in (0, 1, 6)
    ]


def test_consistency_counts_only_verified_runs():
    history = store([*trials({"a": "111", "b": "110", "c": "00"}), run(None, task="c"), run(True)])

    assert rows(history.consistency(), "k", "tasks", "always", "sometimes", "never") == [
        (1, 4, 2, 1, 1),
        (2, 3, 1, 1, 1),
        (3, 2, 1, 1, 0),
    ]
    expected = [(1 + 2 / 3 + 0 + 1) / 4, (1 + 1 / 3 + 0) / 3, 1 / 2]
    assert history.consistency()["pass_hat_k"].to_pylist() == pytest.approx(expected)
    assert rows(history.tasks(), "task", "succeeds") == [
        ("c", "never"),
        ("b", "sometimes"),
        ("a", "always"),
    ]


def test_the_law_is_applied_to_each_runs_own_length():
    history = store([run(True, step()), run(False, step(), step(), step(failure="timeout"))])

    law = one(history.compounding(target=0.9, steps=12))
    assert (law["step_success"], law["mean_steps"], law["completion_rate"]) == (0.75, 2, 0.5)
    assert law["predicted"] == pytest.approx((0.75 + 0.75**3) / 2)
    assert law["step_success_needed"] == pytest.approx(0.99126, abs=1e-5)
    assert law["tool_selection_accuracy"] is None
    assert rows(history.lengths(), "steps", "completion_rate") == [(1, 1), (3, 0)]
    with pytest.raises(LusserError, match="at most 1"):
        history.compounding(target=90)


def test_every_figure_follows_a_late_verdict():
    history = store([run(None, id="a", task="t"), run(True, id="b", task="t")])
    assert one(history.completion())["false_success_rate"] == 0

    history.judge("a", False, source="person", judged_by="kim", note="wrong order")
    history.judge("a", True)

    total = one(history.completion())
    assert (total["completion_rate"], total["verified_share"]) == (0.5, 1)
    assert total["false_success_rate"] == 0.5
    assert rows(history.consistency(), "k", "pass_hat_k") == [(1, 0.5), (2, 0)]
    assert rows(history.verdicts("a"), "success", "judged_by") == [(False, "kim"), (True, None)]
    with pytest.raises(LusserError, match="True or False"):
        history.judge("a", "no")


def test_four_threads_each_get_their_own_answer():
    history = store([run(version=f"v{n}") for n in range(1, 5) for _ in range(n)])

    def ask(n):
        return {one(history.completion(Filter(version=f"v{n}")))["runs"] for _ in range(5)}

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ask, range(1, 5))) == [{1}, {2}, {3}, {4}]
