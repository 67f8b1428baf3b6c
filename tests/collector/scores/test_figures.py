"""Filtering, summing up, comparing and gating on scores."""

import json
from datetime import UTC, datetime

import pytest
from scipy import stats

from lusser_collector import Filter, History
from lusser_collector.analysis.hints import why_empty
from lusser_collector.analysis.score_conditions import ScoreCondition
from lusser_collector.client import connect
from lusser_collector.common.records import Score, Verdict
from lusser_collector.errors import BadInput
from tests.collector.analysis import samples
from tests.collector.analysis.samples import one, rows
from tests.collector.scores.commands import lusser
from tests.collector.server.harness import in_thread

TASKS = 12
ODD = 'a "b" <= c'
GROUNDED = {
    "v1": [0.5 + task / 30 for task in range(TASKS)],
    "v2": [0.45 + task / 30 - task % 3 / 100 for task in range(TASKS)],
}


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    """v1's runs are good and v2's failed, say people. `careless` passes every run."""
    home = tmp_path_factory.mktemp("scored")
    ids = {f"{version}-{task}": (version, task) for version in GROUNDED for task in range(TASKS)}
    scores = [Score("v1-0", "thumbs", False, scored_at=datetime(2025, 1, 1, tzinfo=UTC))]
    for id, (version, task) in ids.items():
        is_good = version == "v1"
        scores += [
            Score(id, "grounded", GROUNDED[version][task]),
            Score(id, "thumbs", is_good != (task == 11)),
            Score(id, "tone", "polite" if is_good or task < 2 else "rude"),
            Score(id, "careless", "pass"),
            Score(id, "toxicity", 1 if is_good else 5 + task),
        ]
    scores += [Score("v1-0", ODD, value, step=step) for step, value in ((1, 1.0), (2, 0.0))]
    scores += [Score("v1-1", ODD, 1.0), Score("v1-2", ODD, None, error="TimeoutError")]
    with in_thread(home) as running:
        runs = [
            samples.run(None, id=id, version=version, task=f"t{task}", minute=1440 * (task % 2))
            for id, (version, task) in ids.items()
        ]
        samples.store(runs, home)
        with connect(home) as connection:
            connection.score(scores)
            connection.judge([Verdict(id, id < "v2", "person") for id in ids])
        yield running.home


@pytest.fixture
def history(filled, monkeypatch):
    monkeypatch.setenv("LUSSER_HOME", str(filled))
    return History()


def named(table, name):
    [row] = (row for row in table.to_pylist() if row["name"] == name)
    return row


@pytest.mark.parametrize(
    ("condition", "runs"),
    [
        ("thumbs", 24),
        ("thumbs=false", 12),  # not v1-0, whose thumbs-down was replaced
        ("thumbs = 1", 12),
        ("grounded<0.5", 3),
        ("grounded<=0.5", 4),
        ("tone=rude", 10),
        ("tone!=rude", 14),
        ("careless>0.5", 24),
        (str(ScoreCondition(ODD, "<", "1")), 1),
        ("tone=' or true --", 0),
    ],
)
def test_a_filter_selects_by_the_latest_scores(history, condition, runs):
    assert history.count(Filter(score=condition)) == runs


@pytest.mark.parametrize("condition", ["", "=1", "tone<rude", "tone=", "a<nan", '"\\x"'])
def test_a_bad_condition_is_refused(history, condition):
    with pytest.raises(BadInput, match="Write it like"):
        history.count(Filter(score=condition))


def test_a_condition_that_matches_nothing_is_explained(history):
    assert "Choose from grounded" in why_empty(history, Filter(score="grounde<1"))
    assert "meets 'grounded>1'" in why_empty(history, Filter(score="grounded>1"))


def test_each_run_counts_once_and_errors_count_apart(history):
    summary = history.score_summary(Filter(version="v1"))

    grounded, thumbs, odd = (named(summary, name) for name in ("grounded", "thumbs", ODD))
    expected = stats.ttest_1samp(GROUNDED["v1"], 0).confidence_interval()
    assert (grounded["low"], grounded["high"]) == pytest.approx(expected)
    wilson = stats.binomtest(11, 12).proportion_ci(method="wilson")
    assert (thumbs["low"], thumbs["high"]) == pytest.approx(wilson)
    assert (odd["runs"], odd["mean"], odd["errors"]) == (2, 0.75, 1)
    tone = named(summary, "tone")
    assert (tone["mean"], tone["labels"]) == (None, [{"label": "polite", "runs": 12}])


def test_trials_of_one_task_do_not_narrow_the_interval(history):
    both = named(history.score_summary(), "grounded")

    means = [(one + other) / 2 for one, other in zip(*GROUNDED.values(), strict=True)]
    expected = stats.ttest_1samp(means, 0).confidence_interval()
    assert (both["runs"], (both["low"], both["high"])) == (24, pytest.approx(expected))


def test_a_trend_has_a_row_for_each_day(history):
    found = history.score_summary(Filter(score="tone=rude"), by="day")

    days = [
        (day.day, runs) for name, day, runs in rows(found, "name", "day", "runs") if name == "tone"
    ]
    assert days == [(1, 5), (2, 5)]


def test_a_comparison_pairs_tasks_and_says_higher_or_lower(history):
    found = one(history.compare(Filter(version="v1"), Filter(version="v2")))["scores"]

    assert {(row["name"], row["label"]): row["result"] for row in found} == {
        ("grounded", None): "lower",
        ("thumbs", None): "lower",
        ("toxicity", None): "higher",
        ("tone", "polite"): "lower",
        ("tone", "rude"): "higher",
        ("careless", None): "cannot tell",
        (ODD, None): "cannot tell",
    }
    [grounded] = (row for row in found if row["name"] == "grounded")
    expected = stats.ttest_rel(GROUNDED["v2"], GROUNDED["v1"]).confidence_interval()
    assert (grounded["low"], grounded["high"]) == pytest.approx(expected)


def test_agreement_shows_which_scores_follow_people(history):
    table = history.agreement()

    thumbs, careless, toxicity = (named(table, it) for it in ("thumbs", "careless", "toxicity"))
    assert (thumbs["missed_failures"], thumbs["false_alarms"]) == (1, 1)
    assert (thumbs["agreement"], thumbs["kappa"]) == pytest.approx((22 / 24, 20 / 24))
    assert (careless["kappa"], careless["missed_failures"]) == (0, 12)
    assert [it["result"] for it in (thumbs, careless, toxicity, named(table, ODD))] == [
        "better than chance",
        "no better than chance",
        "reversed",
        "too few runs",
    ]
    assert toxicity["agreement"] is None


@pytest.mark.parametrize(
    ("options", "status", "told"),
    [
        (["--min-score", "grounded=0.6"], 0, "The mean is 0.653 (24 of 24 runs"),
        (["--min-score", "grounded=0.6", "--strict"], 1, "The interval reaches below it."),
        (["--min-score", "thumbs=0.4", "--min-score", "grounded=0.7"], 1, "the floor is 0.7"),
        (["--max-score", "toxicity=1", "--version", "v1"], 0, "the ceiling is 1."),
        (["--max-score", "toxicity=1"], 1, "the ceiling is 1."),
        (["--min-score", "toxicity=1"], 0, "higher on the runs that people judged failed"),
        (["--min-score", "careless=1"], 0, "no better than chance"),
        (["--min-score", f"{ODD}=0.7"], 0, "Left out: 1 run on which it failed."),
        (["--min-score", "groundedness=0"], 1, "No run has the score 'groundedness'"),
        (["--min-score", "tone=0"], 1, "only labels"),
        (["--min-score", "grounded>=0.8"], 2, "Write it like"),
        (["--min-score", "grounded=nan"], 2, "Write it like"),
    ],
)
def test_a_gate_holds_the_mean_and_fails_what_it_cannot_measure(history, options, status, told):
    given, printed = lusser("check", *options)

    assert given == status and told in printed


def test_a_scores_name_is_text_in_a_gates_markdown(history):
    assert "<img" not in lusser("check", "--min-score", "<img src=x> | @all=1")[1]


@pytest.mark.slow
def test_the_commands_print_them(history):
    assert "agrees with people on 92% of 24 runs" in lusser("report")[1]
    assert "tone = rude 0.0% 83.3% +83.3 points" in lusser("compare", "v1", "v2")[1]
    assert "thumbs = true, by a program" in (shown := lusser("show", "v1-0")[1])
    assert "thumbs = false" not in shown
    by_version = lusser("report", "--only", "scores", "--by", "version", "--format", "json")[1]
    assert len(json.loads(by_version)) == 11
    assert len(json.loads(lusser("runs", "--score", "tone=rude", "--format", "json")[1])) == 10


def test_equal_values_have_an_interval_and_few_of_them_prove_no_change():
    values = {"v1": {"share": 0.8, "stars": 5}, "v2": {"share": 0.7, "stars": 4}}
    ids = {f"{version}-{n}": version for version in values for n in range(3)}
    samples.store([samples.run(None, id=id, version=version) for id, version in ids.items()])
    with connect() as connection:
        connection.score([Score(id, *it) for id in ids for it in values[ids[id]].items()])
    unseen = stats.binomtest(0, 3).proportion_ci(method="wilson").high

    share, stars = rows(History().score_summary(Filter(version="v1")), "low", "high")
    compared = lusser("compare", "v1", "v2")[1].partition("Scores")[2]

    assert share == pytest.approx((0.8 - 0.8 * unseen, 0.8 + 0.2 * unseen))
    assert stars == pytest.approx((5 - 5 * unseen, 5 + 5 * unseen))
    assert compared.count("cannot tell") == 2
