"""The statistics. Every interval is two-sided, at 95%."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from statistics import NormalDist, fmean, stdev
from typing import Any

Z = NormalDist().inv_cdf(0.975)
_Z_POWER = NormalDist().inv_cdf(0.80)


def ratio(part: float | None, whole: float | None) -> float | None:
    return part / whole if whole and part is not None else None


@cache
def t_quantile(freedom: int) -> float:
    """The 97.5th percentile of Student's t."""
    if freedom > 200:  # where the expansion about the normal is good to seven places
        first, second = (Z**3 + Z) / 4, (5 * Z**5 + 16 * Z**3 + 3 * Z) / 96
        return Z + first / freedom + second / freedom**2
    low, high = Z, 13.0
    for _ in range(45):
        middle = (low + high) / 2
        low, high = (middle, high) if _t_within(middle, freedom) < 0.95 else (low, middle)
    return high


def _t_within(t: float, freedom: int) -> float:
    """P(|T| < t), which is a finite series for a whole number of degrees of freedom."""
    angle = math.atan(t / math.sqrt(freedom))
    odd = freedom % 2
    term, series = math.cos(angle) ** odd, 0.0
    for power in range(odd, freedom - 1, 2):
        series += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    series *= math.sin(angle)
    return 2 / math.pi * (angle + series) if odd else series


def wilson(rate: float | None, size: float) -> tuple[float, float] | tuple[None, None]:
    if rate is None:
        return None, None
    centre = rate + Z**2 / (2 * size)
    margin = Z * math.sqrt(rate * (1 - rate) / size + (Z / (2 * size)) ** 2)
    scale = 1 + Z**2 / size
    low, high = (centre - margin) / scale, (centre + margin) / scale
    return (low if rate > 0 else 0.0), (high if rate < 1 else 1.0)


def effective_size(sums: Mapping[str, Any]) -> float:
    """How many independent runs would say as much as these trials of tasks do.

    `sums` holds, over the tasks, the sums of finished and completed runs, of their squares and
    of their product. The answer lies between what trials that always agree are worth (one run a
    task) and what independent ones are.
    """
    runs, completed, tasks = sums["finished"], sums["completed"], sums["tasks"]
    if tasks <= 1 or tasks == runs:  # with one task, the question is about that task
        return float(runs)
    least: float = runs**2 / sums["finished_squared"]
    if completed in (0, runs):  # nothing shows how far trials agree, so assume that they do
        return least
    rate = completed / runs
    spread = sums["completed_squared"] - 2 * rate * sums["product"]
    spread += rate**2 * sums["finished_squared"]
    variance = tasks / (tasks - 1) * spread / runs**2
    size: float = rate * (1 - rate) / max(variance, rate * (1 - rate) / runs)
    # The variance is itself a guess from few tasks: Korn and Graubard's correction.
    return max(least, size * (Z / t_quantile(tasks - 1)) ** 2)


def pass_hat(trials: int, successes: int, k: int) -> float:
    """The chance that k trials, drawn from these without replacement, all succeed."""
    return math.comb(successes, k) / math.comb(trials, k)


def auroc(levels: Iterable[tuple[int, int]]) -> float | None:
    """The chance that a good case outscores a bad one, from (good, bad) counts by rising score."""
    goods = bads = 0
    wins = 0.0
    for good, bad in levels:
        wins += good * (bads + bad / 2)
        goods, bads = goods + good, bads + bad
    return ratio(wins, goods * bads)


def auroc_margin(area: float, good: int, bad: int) -> float:
    """Hanley and McNeil's, taken a little nearer to chance so that a perfect sample has some."""
    a = (area * (good + bad) + 1) / (good + bad + 2)
    variance = a * (1 - a) + (bad - 1) * (a / (2 - a) - a * a)
    variance += (good - 1) * (2 * a * a / (1 + a) - a * a)
    return Z * math.sqrt(variance / bad / good)


def g_score(hits_a: int, runs_a: int, hits_b: int, runs_b: int) -> float:
    """How much two shares differ, in standard deviations: the root of the G statistic."""

    def fit(hits: int, runs: int) -> float:
        return sum(count * math.log(count / runs) for count in (hits, runs - hits) if count > 0)

    gain = fit(hits_a, runs_a) + fit(hits_b, runs_b) - fit(hits_a + hits_b, runs_a + runs_b)
    return math.sqrt(max(0.0, 2 * gain))


@dataclass(frozen=True)
class Difference:
    """A candidate's rate minus a base's."""

    estimate: float
    centre: float
    margin: float

    @property
    def low(self) -> float:
        return max(-1.0, self.centre - self.margin)

    @property
    def high(self) -> float:
        return min(1.0, self.centre + self.margin)

    @property
    def result(self) -> str:
        if self.low > 0 and self.estimate > 0:
            return "better"
        return "worse" if self.high < 0 and self.estimate < 0 else "cannot tell"

    def more_needed(self, runs: int) -> int | None:
        """How many more runs would show a difference of this size, four times in five."""
        if self.result != "cannot tell" or abs(self.estimate) < 1e-9:
            return None
        growth = (self.margin * (1 + _Z_POWER / Z) / self.estimate) ** 2
        return max(1, math.ceil(runs * (growth - 1)))


def unpaired(base: float, base_size: float, rate: float, size: float) -> Difference:
    """Agresti and Caffo's interval: each side gets one more success and one more failure."""
    before = (base * base_size + 1) / (base_size + 2)
    after = (rate * size + 1) / (size + 2)
    variance = before * (1 - before) / (base_size + 2) + after * (1 - after) / (size + 2)
    return Difference(rate - base, after - before, Z * math.sqrt(variance))


def paired(tasks: Iterable[tuple[int, int, int, int]]) -> Difference:
    """A t interval on the tasks' differences, from (completed, finished) for base and candidate."""
    counts = list(tasks)
    before = [completed / finished for completed, finished, _, _ in counts]
    after = [completed / finished for _, _, completed, finished in counts]
    differences = [new - old for old, new in zip(before, after, strict=True)]
    mean, spread = fmean(differences), stdev(differences)
    if spread < 1e-9:  # an interval of no width would claim certainty; the trials' noise remains
        base_runs, runs = sum(task[1] for task in counts), sum(task[3] for task in counts)
        return unpaired(fmean(before), base_runs, fmean(after), runs)
    return Difference(mean, mean, t_quantile(len(counts) - 1) * spread / math.sqrt(len(counts)))
