"""Each statistic against an independent implementation, and the promises of the intervals."""

import itertools

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats as scipy
from sklearn.metrics import roc_auc_score
from statsmodels.stats.power import NormalIndPower
from statsmodels.stats.proportion import confint_proportions_2indep, proportion_confint

from lusser_collector.analysis import stats
from lusser_collector.analysis.drops import worst_stretch

shares = st.integers(1, 500).flatmap(lambda n: st.tuples(st.integers(0, n), st.just(n)))


def sums(completed, finished):
    completed, finished = np.asarray(completed), np.asarray(finished)
    return {
        "tasks": len(finished),
        "finished": int(finished.sum()),
        "completed": int(completed.sum()),
        "finished_squared": int(finished @ finished),
        "completed_squared": int(completed @ completed),
        "product": int(completed @ finished),
    }


def test_t_quantile():
    for freedom in [*range(1, 60), 199, 200, 201, 1000, 10**6]:
        assert stats.t_quantile(freedom) == pytest.approx(scipy.t.ppf(0.975, freedom), abs=1e-6)


@given(shares)
def test_wilson(share):
    hits, runs = share
    expected = proportion_confint(hits, runs, method="wilson")
    assert stats.wilson(hits / runs, runs) == pytest.approx(expected, abs=1e-9)


def test_effective_size_follows_the_cluster_robust_variance():
    random = np.random.default_rng(1)
    finished = random.integers(2, 9, 40)
    completed = random.binomial(finished, random.beta(1, 1, 40))
    outcomes = np.concatenate([np.arange(n) < s for s, n in zip(completed, finished, strict=True)])
    fit = sm.OLS(outcomes.astype(float), np.ones(len(outcomes))).fit(
        cov_type="cluster", cov_kwds={"groups": np.repeat(np.arange(40), finished)}
    )
    rate, few_tasks = outcomes.mean(), scipy.norm.ppf(0.975) / scipy.t.ppf(0.975, 39)

    expected = rate * (1 - rate) / fit.bse[0] ** 2 * few_tasks**2
    assert stats.effective_size(sums(completed, finished)) == pytest.approx(expected)


def test_trials_that_all_succeed_are_worth_one_run_a_task():
    assert stats.effective_size(sums([4] * 10, [4] * 10)) == 10
    assert stats.effective_size(sums([3], [4])) == 4


@given(st.lists(shares, min_size=1, max_size=20))
def test_effective_size_is_between_one_and_all_runs(tasks):
    given = sums(*zip(*tasks, strict=True))
    assert 1 <= stats.effective_size(given) <= given["finished"] + 1e-9


def test_pass_hat():
    for successes, k in itertools.product(range(7), range(1, 7)):
        expected = scipy.hypergeom.pmf(k, 6, successes, k)
        assert stats.pass_hat(6, successes, k) == pytest.approx(expected)


def test_auroc_with_ties():
    random = np.random.default_rng(2)
    scores = random.integers(0, 8, 300)
    good = random.random(300) < scores / 8
    levels = [(good[scores == s].sum(), (~good[scores == s]).sum()) for s in range(8)]

    assert stats.auroc(levels) == pytest.approx(roc_auc_score(good, scores))
    assert stats.auroc([(3, 0), (2, 0)]) is None


def test_surprise_is_the_root_of_the_g_statistic():
    table = [[12, 88], [30, 40]]
    g = scipy.chi2_contingency(table, correction=False, lambda_="log-likelihood").statistic
    assert stats.g_score(12, 100, 30, 70) == pytest.approx(g**0.5)


@given(shares, shares)
def test_unpaired(base, candidate):
    found = stats.unpaired(base[0] / base[1], base[1], candidate[0] / candidate[1], candidate[1])
    expected = confint_proportions_2indep(*candidate, *base, method="agresti-caffo")
    assert (found.low, found.high) == pytest.approx(np.clip(expected, -1, 1))


def test_paired():
    random = np.random.default_rng(3)
    before, after = random.integers(0, 5, 30), random.integers(0, 4, 30)
    found = stats.paired((b, 4, a, 3) for b, a in zip(before, after, strict=True))
    expected = scipy.ttest_rel(after / 3, before / 4).confidence_interval()
    assert (found.low, found.high) == pytest.approx(expected)


def test_equal_differences_do_not_give_certainty():
    assert stats.paired([(1, 1, 0, 1)] * 2).result == "cannot tell"
    assert stats.paired([(4, 4, 0, 4)] * 3).result == "worse"
    unchanged = stats.paired([(4, 4, 4, 4)] * 5)
    assert unchanged.low < 0 < unchanged.high


def test_the_runs_still_needed_give_four_chances_in_five():
    found = stats.unpaired(0.5, 400, 0.55, 400)
    each_side = NormalIndPower().solve_power(0.05 / 0.499, power=0.8, alpha=0.05)
    assert found.more_needed(800) == pytest.approx(2 * each_side - 800, rel=0.02)


@pytest.mark.parametrize("difficulty", [(0.7, 0.9), (2, 2), (3, 1)])
def test_intervals_cover_and_equal_versions_are_rarely_called_different(difficulty):
    """Simulated: 50 tasks of unequal difficulty drawn afresh, 4 trials each, 5,000 times."""
    random, repeats = np.random.default_rng(4), 5000
    population = difficulty[0] / sum(difficulty)
    covered = different = 0
    for chances in random.beta(*difficulty, (repeats, 50)):
        before, after = random.binomial(4, chances, (2, 50)).tolist()
        low, high = stats.wilson(sum(before) / 200, stats.effective_size(sums(before, [4] * 50)))
        covered += low <= population <= high
        verdict = stats.paired((b, 4, a, 4) for b, a in zip(before, after, strict=True)).result
        different += verdict != "cannot tell"

    assert 0.93 <= covered / repeats <= 0.97
    assert different / repeats <= 0.06


def test_a_steady_rate_rarely_looks_like_a_drop():
    histories = np.random.default_rng(5).binomial(10, 0.8, (200, 60)).tolist()
    alarms = sum(bool(worst_stretch([(wins, 10) for wins in each])) for each in histories)
    assert alarms <= 10
