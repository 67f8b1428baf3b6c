import random

import pytest
from sklearn.calibration import calibration_curve
from sklearn.metrics import precision_score, recall_score, roc_auc_score

from lusser.rules import conventions
from lusser_collector import Filter
from tests.collector.analysis.samples import model, one, rows, run, step, store


def test_each_call_has_one_result():
    same = [step(arguments={})] * 3
    failures = ["invalid_arguments", "unknown_tool", "timeout", "tool_error", "permission_denied"]
    history = store([run(False, *same, *(step(failure=kind) for kind in failures))])

    assert dict(rows(history.calls(), "result", "calls")) == {
        "success": 2,
        "invalid arguments": 1,
        "wrong tool": 1,
        "timeout or exception": 2,
        "loop": 1,
        "other": 1,
    }


def test_a_repair_is_not_a_first_try():
    bad = "invalid_arguments"
    history = store(
        [
            run(True, step("a"), step("b", bad), step("b", bad), step("b")),
            run(False, step("a"), step("b", bad), minute=60),
        ]
    )

    figures = ("first_tries", "first_try_success", "success_after_repair")
    assert rows(history.repairs(), *figures) == [(4, 0.5, 0.75)]
    assert rows(history.repairs(by="hour"), *figures) == [(2, 0.5, 1), (2, 0.5, 0.5)]
    assert rows(history.repairs(Filter(outcome="failed"), by="agent"), "first_tries") == [(2,)]


def test_a_tools_latency_and_its_usually_wrong_argument():
    wrong = [step("pay", "invalid_arguments", invalid=names, ms=1) for names in (["b"], ["a", "b"])]
    history = store([run(True, *(step("find", ms=ms) for ms in range(1, 102)), *wrong)])

    pay, find = history.tools().to_pylist()
    assert (pay["failure_rate"], pay["wrong_argument"], pay["wrong_argument_calls"]) == (1, "b", 2)
    assert (find["calls"], find["p50_ms"], find["p95_ms"], find["p99_ms"]) == (101, 51, 96, 100)


def test_errors_that_differ_only_in_values_have_one_shape():
    messages = [
        "Can't find 'Ann' in order A-17 on 2025-01-02.",
        "Can't find 'Bo Li' in order X9 on 2024-11-30.\nSee the log.",
        "Card declined",
    ]
    history = store(
        [run(False, step("pay", "tool_error", error=e), id=str(n)) for n, e in enumerate(messages)]
    )

    assert rows(history.errors(), "shape", "calls", "example_runs") == [
        ("Can't find # in order # on #.", 2, ["0", "1"]),
        ("Card declined", 1, ["2"]),
    ]


def test_failed_runs_by_their_first_failed_step_and_what_they_wasted():
    history = store(
        [
            run(False, model(), step(), step("pay", "timeout"), step("mail", "tool_error")),
            run(False, model(cost=0.02, finish="length"), model(error="overloaded")),
            run(True, model(cost=0.04), step("mail", "timeout"), *[step(arguments={})] * 3),
            run(True, model("unlisted", cost=None)),
        ]
    )

    assert rows(history.first_failures(), "tool", "failure", "share", "median_step") == [
        ("pay", "timeout", 0.5, 2),
        (None, None, 0.5, None),
    ]
    assert rows(history.waste(), "kind", "runs", "calls", "cost_usd", "unpriced_runs") == [
        ("failed", 2, 3, pytest.approx(0.04), 0),
        ("looping", 1, 4, 0.04, 0),
        ("failed or looping", 3, 7, pytest.approx(0.08), 0),
        ("all finished", 4, 7, pytest.approx(0.08), 1),
    ]
    assert one(history.completion())["cost_per_completed_usd"] == pytest.approx(0.08)
    assert rows(history.models(), "model", "calls", "failed", "cut_off") == [
        ("small", 4, 1, 1),
        ("unlisted", 1, 0, 0),
    ]


def test_paths_need_expected_tools_and_spare_look_ups():
    history = store(
        [
            run(False, step("get_order"), step("cancel"), expected=["refund"], id="swapped"),
            run(False, step("get_order"), step("refund"), expected=[], id="eager"),
            run(True, step("get_order"), expected=[]),
            run(True, step("refund")),
        ]
    )

    totals = [row for row in rows(history.paths(), "tool", "finding", "example_runs") if not row[0]]
    assert totals == [
        (None, "extra call", ["eager", "swapped"]),
        (None, "never called", ["swapped"]),
        (None, "should have done nothing", ["eager"]),
    ]
    assert ("never called", "refund") in rows(history.paths(), "finding", "tool")
    assert one(history.compounding())["tool_selection_accuracy"] == 3 / 5


@pytest.fixture
def simulated():
    """Runs of two steps, which are right about as often as they claim."""
    chance = random.Random(7)
    runs = []
    for _ in range(200):
        claims = [chance.randrange(3001, 10_000, 2) / 10_000 for _ in range(2)]  # off bins' edges
        steps = [(claim, chance.random() < claim) for claim in claims]
        runs.append((all(right for _, right in steps) or chance.random() < 0.3, steps))
    specs = [
        run(done, *(step(failure=None if ok else "timeout", confidence=c) for c, ok in steps))
        for done, steps in runs
    ]
    return store([*specs, run(None, step(failure="timeout"))]), runs


def test_flags_against_scikit_learn(simulated):
    history, runs = simulated
    failed = [not done for done, _ in runs]
    hit = [min(steps)[0] < 0.7 for _, steps in runs]

    flags = {row["flag"]: row for row in history.flags().to_pylist()}
    assert flags["low_confidence"]["precision"] == pytest.approx(precision_score(failed, hit))
    assert flags["low_confidence"]["recall"] == pytest.approx(recall_score(failed, hit))
    assert flags["any"]["base_rate"] == sum(failed) / 200
    assert flags["failed_step"]["reading"] == "worth reading"
    assert flags["loop"]["reading"] == "too few runs"


def test_confidence_against_scikit_learn(simulated):
    history, runs = simulated
    claims, right = zip(*(each for _, steps in runs for each in steps), strict=True)
    least = [(min(steps)[0], done) for done, steps in runs]

    of_runs, of_calls = history.confidence(review_load=0.2).to_pylist()
    assert of_calls["auroc"] == pytest.approx(roc_auc_score(right, claims))
    lowest, completed = zip(*least, strict=True)
    assert of_runs["auroc"] == pytest.approx(roc_auc_score(completed, lowest))
    below = [[done for claim, done in least if claim < t / 100] for t in range(101)]
    assert of_runs["caught"] == max(each.count(False) for each in below if len(each) <= 40)
    assert history.thresholds()["flagged"].to_pylist() == [len(each) for each in below]
    observed, claimed = calibration_curve(right, claims, n_bins=10)
    assert history.calibration()["right_share"].to_pylist() == pytest.approx(observed)
    assert history.calibration()["mean_confidence"].to_pylist() == pytest.approx(claimed)


def test_each_source_is_scored_and_few_cases_are_called_few():
    history = store(
        [
            run(True, step(confidence=0.999999, source="logprobs")),
            run(False, step(failure="timeout", confidence=0.99999, source="logprobs")),
            run(True, step(confidence=0.1, source="stated")),
        ]
    )

    assert rows(history.confidence(), "source", "auroc", "too_few")[2:] == [
        ("logprobs", 1, True),
        ("stated", None, True),
    ]


def test_a_refused_call_does_not_make_its_tool_look_fast():
    refused = [step("pay", "invalid_arguments", ms=0) for _ in range(3)]
    for attributes, _, _ in refused:
        attributes[conventions.ATTEMPTS] = 0
    pay = one(store([run(True, *refused, step("pay", ms=80))]).tools())

    assert (pay["calls"], pay["p50_ms"]) == (4, 80)
