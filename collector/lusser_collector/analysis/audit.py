"""The completion rate that a random sample of judged runs supports.

Runs are audited in the order of a hash of their id. The start of that order is a simple random
sample of any set of runs: of a filter's, and of a history that has grown. Nothing is stored.

The sample is the start of the order that promises the narrowest interval. That choice reads which
runs are judged, and never how. There is no sample with under 10 verdicts, or with a margin over
about 35 points.

The estimate is the regression (model-assisted) estimator: the sample's rate, corrected by how much
riskier all runs are than the sample. The interval is Wilson's, with Student's t and the
finite-population correction, on the sample size that the regression is worth. So a poor risk makes
the interval wider, and does not lower its coverage.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lusser_collector.analysis.stats import Z, t_quantile

Vector = NDArray[np.float64]

MIN_VERDICTS = 10
TARGET_MARGIN = 0.1
_MAX_MARGIN = 0.35


class Counts(NamedTuple):
    """Sums over a set of finished runs. A run's chance of success is one minus its risk."""

    finished: int
    ended_normally: int  # The others are known failures, which the audit leaves out.
    unjudged: int
    successes: int
    chances: float  # summed over the runs that ended normally
    unjudged_chances: float

    @property
    def at_least(self) -> float:
        return self.successes / self.finished

    @property
    def at_most(self) -> float:
        return (self.successes + self.unjudged) / self.finished


class Estimate(NamedTuple):
    rate: float
    low: float
    high: float
    audited: int  # the judged runs of the sample; 0 when the verdicts alone bound the rate
    waiting: int  # the sample's skipped or newly arrived runs, which widen the interval


def estimate(counts: Counts, success: Vector, chance: Vector) -> Estimate | None:
    """The share of the runs that succeeded, with a 95% interval; None if nothing supports one.

    The arrays hold the first runs that ended normally, in audit order. `success` is 1, 0, or NaN
    for an unjudged run. No run's `chance` may have seen its own verdict.
    """
    least, most = counts.at_least, counts.at_most
    if size := _sample_size(counts, ~np.isnan(success)):
        share = counts.ended_normally / counts.finished
        found = _from_sample(counts, success[:size], chance[:size])
        rate, low, high = (min(max(share * value, least), most) for value in found)
        waiting = int(np.isnan(success[:size]).sum())
        return Estimate(rate, low, high, size - waiting, waiting)
    if counts.unjudged <= 2 * TARGET_MARGIN * counts.finished:
        return Estimate(least + counts.unjudged_chances / counts.finished, least, most, 0, 0)
    return None


def verdicts_needed(counts: Counts, success: Vector) -> int:
    """How many more audit verdicts reach the target margin, even if risk is of no use."""
    total = counts.ended_normally
    # The variance is greatest at a rate of 50%. The 2 is the t quantile of such a sample.
    endless = (2 * 0.5 * total / counts.finished / TARGET_MARGIN) ** 2
    size = max(MIN_VERDICTS, math.ceil(endless * total / (endless + total)))
    return min(counts.unjudged, max(1, size - int((~np.isnan(success[:size])).sum())))


def _sample_size(counts: Counts, judged: NDArray[np.bool_]) -> int:
    """The start of the order that promises the narrowest interval, whatever its verdicts say."""
    total, so_far = counts.ended_normally, np.cumsum(judged)
    sizes = np.flatnonzero(judged & (so_far >= MIN_VERDICTS)) + 1
    sizes = sizes[sizes < total]
    if not len(sizes):
        return 0
    margins = Z / 2 * np.sqrt(1 / sizes - 1 / total) + (1 - so_far[sizes - 1] / sizes) / 2
    # Verdicts that were not given in audit order leave gaps everywhere, so no start of the order
    # then says more than the count of all unjudged runs does.
    without_sample = counts.unjudged / total / 2
    return int(sizes[margins.argmin()]) if margins.min() < min(without_sample, _MAX_MARGIN) else 0


def _from_sample(counts: Counts, success: Vector, chance: Vector) -> tuple[float, float, float]:
    """The regression estimator, for the runs that ended normally: the rate and its interval."""
    total, size, judged = counts.ended_normally, len(success), ~np.isnan(success)
    outcome, centre = success[judged], chance[judged].mean()
    centred = chance[judged] - centre
    # A useless risk gets a slope near 0, and then costs nothing.
    slope = float(np.clip(centred @ outcome / (centred @ centred + 1e-9), 0, 1))
    floor = float(outcome.sum() / size + slope * (counts.chances / total - chance.mean()))
    guesses = (outcome.mean() + slope * (chance[~judged] - centre)).clip(0, 1)

    deviations = outcome - outcome.mean()
    gain = _gain(float(deviations @ deviations), float(((deviations - slope * centred) ** 2).sum()))
    effective = gain * (size - 2) / (1 - size / total)
    quantile = t_quantile(size - 2)
    # Nobody knows why a run was skipped, so the interval allows that all failed or all succeeded.
    low = _wilson_end(floor, effective, -quantile)
    high = _wilson_end(floor + len(guesses) / size, effective, quantile)
    return min(max(floor + float(guesses.sum()) / size, low), high), low, high


def _gain(variation: float, unexplained: float) -> float:
    """How many plain verdicts each verdict is worth, given the sums of squares around the fit.

    A sample can miss the rare runs that risk gets quite wrong. So the more risk seems to explain,
    the more such surprises are added, up to the three that a sample without any cannot rule out.
    """
    explained = 1 - unexplained / variation if variation else 0
    surprises = 0.5 + 2.5 * explained**3
    return (variation + surprises) / (unexplained + surprises)


def _wilson_end(rate: float, size: float, quantile: float) -> float:
    rate, pull = min(max(rate, 0), 1), quantile**2 / size
    reach = quantile * math.sqrt((rate * (1 - rate) + pull / 4) / size)
    return (rate + pull / 2 + reach) / (1 + pull)
