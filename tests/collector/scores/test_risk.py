"""Scores inform risk. The runs here are alike, so only a score can tell them apart."""

from lusser_collector.common.records import Score, Verdict
from tests.collector.risk.shop import refund, run, scores
from tests.collector.store.traces import trace_id


def alike(send, count):
    send(*(span for number in range(1, count + 1) for span in run(number, "A1", [refund("A1")])))
    return [trace_id(number) for number in range(1, count + 1)]


def test_without_verdicts_a_bad_score_raises_its_own_runs_risk_and_is_named(store, send):
    down, up, toxic, harmless, reviewed, named, plain = alike(send, 7)
    before = scores(store)
    store.score(
        [
            Score(down, "thumbs", False, source="user"),
            Score(up, "thumbs", True, source="user"),
            Score(toxic, "toxicity", 0.9),
            Score(harmless, "harmlessness", 0.9),
            Score(reviewed, "thumbs", False, source="person"),
            Score(named, "words", 412),
        ]
    )

    after = scores(store)
    risk = {run_id: row["risk"] for run_id, row in after.items()}
    assert risk[down] > risk[toxic] > risk[plain] > risk[harmless] > risk[up]
    assert all(after[run_id] == before[run_id] for run_id in (reviewed, named, plain))
    assert after[down]["risk_reasons"] == ["Its user's feedback `thumbs` is false."]


def test_verdicts_teach_what_a_score_means_but_not_through_a_runs_own(store, send):
    *judged, odd, usual = alike(send, 42)
    good = {run_id: place % 2 == 0 for place, run_id in enumerate(judged)}
    store.judge([Verdict(run_id, success, judged_by="solved") for run_id, success in good.items()])
    before = scores(store)

    store.score([Score(run_id, "solved", success) for run_id, success in good.items()])
    assert scores(store) == before

    oddness = {run_id: not success for run_id, success in good.items()} | {odd: True, usual: False}
    store.score([Score(run_id, "oddness", value) for run_id, value in oddness.items()])
    after = scores(store)
    assert after[odd]["risk"] > 0.7 > 0.3 > after[usual]["risk"]
    assert after[odd]["risk_reasons"][0] == "Its score `oddness` is true."
