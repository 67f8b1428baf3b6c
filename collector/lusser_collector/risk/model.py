"""Risk: the probability that a run failed, from built-in weights that verdicts then adjust."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, sparse, special

from lusser_collector.derive.digest import Digests
from lusser_collector.risk.features import FAILED, GOOD, NAMES, UNJUDGED, Comparison, Floats
from lusser_collector.risk.findings import Findings, find
from lusser_collector.risk.peers import CODES, Peers, RequestIndex, one_hot, rarity
from lusser_collector.risk.weights import WEIGHTS

_UNFITTED = 0.4  # the weight of a signal that has no built-in one yet
_FOLDS = 5
# How firmly a weight is held to its built-in value: the precision of a normal prior.
_HOLD_FEATURE, _HOLD_INTERCEPT, _HOLD_TRAIT, _HOLD_SCORE = 3.0, 0.5, 1.0, 0.5

Vector = NDArray[np.float64]


class Scores(NamedTuple):
    risk: Vector
    findings: Findings


class _Fit(NamedTuple):
    verdicts: NDArray[np.int8]  # the verdicts that this fit was allowed to see
    weights: Vector  # the features', then the intercept
    trait_weights: Floats
    score_weights: Vector


class RiskModel:
    """A logistic regression on a bounded reference set. It lives in memory and holds no text.

    `verdicts` maps a run id to whether that run succeeded. The time to score a run grows with the
    size of the reference set. `scores` has a row of `ScoreInputs` for each run.
    """

    def __init__(
        self,
        run_ids: Sequence[str],
        runs: Digests,
        verdicts: Mapping[str, bool],
        scores: sparse.csr_array | None = None,
    ) -> None:
        judged = [row for row, run in enumerate(run_ids) if run in verdicts]
        others = [row for row, run in enumerate(run_ids) if run not in verdicts]
        kept = judged + others
        self.run_ids = [run_ids[row] for row in kept]
        self._rows = {run: row for row, run in enumerate(self.run_ids)}
        self._reference = runs[kept]
        self._index = RequestIndex(self._reference, len(judged))
        self._trait_rarity = rarity(self._reference["traits"])
        self._prior = np.array([WEIGHTS.get(name, _UNFITTED) for name in (*NAMES, "intercept")])
        self._verdicts = np.full(len(kept), UNJUDGED, np.int8)
        # A judged run is scored by the fit that saw no verdict of its fold, not even as a peer's.
        self._folds = np.full(len(kept), _FOLDS)
        for row, run in enumerate(self.run_ids[: len(judged)]):
            self._verdicts[row] = GOOD if verdicts[run] else FAILED
            self._folds[row] = crc32(run.encode()) % _FOLDS
        scores = sparse.csr_array((len(run_ids), 1)) if scores is None else scores
        self._fits = self._fit(len(judged), scores[np.array(judged, np.intp)])
        self.score_weights = self._fits[-1].score_weights

    def score(
        self, run_ids: Sequence[str], runs: Digests, scores: sparse.csr_array | None = None
    ) -> Scores:
        """Score one run or more. Memory grows by about 4 kB a run, so pass some thousands."""
        own_rows = np.array([self._rows.get(run, -1) for run in run_ids], np.intp)
        peers = self._index.search(runs, own_rows)
        folds = np.where(own_rows < 0, _FOLDS, self._folds[own_rows])
        log_odds = np.empty(len(runs))
        for fold in np.unique(folds):
            fit, part = self._fits[fold], np.flatnonzero(folds == fold)
            some = runs[part]
            theirs = Peers(peers.rows[part], peers.closeness[part])
            comparison = Comparison(some, self._reference, theirs)
            log_odds[part] = comparison.features(fit.verdicts) @ fit.weights[:-1] + fit.weights[-1]
            log_odds[part] += one_hot(some["traits"], self._trait_rarity) @ fit.trait_weights
            log_odds[part] += 0 if scores is None else scores[part] @ fit.score_weights
        return Scores(special.expit(log_odds), find(runs, self._reference, self._verdicts, peers))

    def _fit(self, judged: int, scores: sparse.csr_array) -> list[_Fit]:
        """One fit without each fold, and last the fit with every verdict."""
        of_scores = np.eye(1, scores.shape[1])[0]
        if not judged:
            fit = _Fit(self._verdicts, self._prior, np.zeros(CODES, np.float32), of_scores)
            return [fit] * (_FOLDS + 1)
        runs = self._reference[:judged]
        comparison = Comparison(runs, self._reference, self._index.search(runs, np.arange(judged)))
        traits = one_hot(runs["traits"], self._trait_rarity)
        used = np.flatnonzero(np.bincount(traits.indices) > 1)
        constant = sparse.hstack([np.ones((judged, 1)), traits[:, used], scores], format="csr")
        prior = np.concatenate([self._prior, np.zeros(len(used)), of_scores])
        hold = np.repeat(
            [_HOLD_FEATURE, _HOLD_INTERCEPT, _HOLD_TRAIT, _HOLD_FEATURE, _HOLD_SCORE],
            [len(NAMES), 1, len(used), 1, len(of_scores) - 1],
        )
        fits = []
        for fold in range(_FOLDS + 1):
            verdicts = self._verdicts * (self._folds != fold)
            seen = np.flatnonzero(verdicts)
            inputs = sparse.csr_array(comparison.features(verdicts))
            inputs = sparse.hstack([inputs, constant], format="csr")[seen]
            weights = fit_logistic(inputs, verdicts[seen] == FAILED, prior, hold)
            trait_weights = np.zeros(CODES, np.float32)
            own, trait_weights[used], learned = np.split(
                weights, [len(self._prior), -len(of_scores)]
            )
            fits.append(_Fit(verdicts, own, trait_weights, learned))
        return fits


def fit_logistic(
    inputs: sparse.csr_array, failed: NDArray[np.bool_], prior: Vector, hold: Vector
) -> Vector:
    """The most probable weights under a normal prior. scikit-learn only shrinks towards 0."""
    transposed = inputs.T

    def loss(weights: Vector) -> tuple[float, Vector]:
        log_odds, pull = inputs @ weights, hold * (weights - prior)
        value = np.logaddexp(0, log_odds).sum() - failed @ log_odds + pull @ (weights - prior) / 2
        return value, transposed @ (special.expit(log_odds) - failed) + pull

    found = optimize.minimize(loss, prior, jac=True, method="L-BFGS-B", options={"ftol": 1e-6})
    return np.asarray(found.x)
