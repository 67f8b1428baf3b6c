"""Simulated reviews and audits of runs whose true outcomes are known."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lusser_collector.analysis import audit

Mask = NDArray[np.bool_]
Vector = NDArray[np.float64]
Learn = Callable[[Mask], Vector]  # from the runs that are judged to the risk of every run


@dataclass(frozen=True)
class Review:
    audited: int
    worst: float = 0.15  # the share of runs that reviewers judge because they look bad
    skipped: float = 0.0  # the share of the audit's failed runs that reviewers skip
    late: float = 0.0  # the share of runs, the riskiest, that arrive after all judging


class Result(NamedTuple):
    """Means over the repeats. Those about the estimate are over the repeats that gave one."""

    answered: float
    coverage: float
    margin: float
    bias: float
    verdicts_bias: float  # of the share of successes among all verdicts


def worst_runs(failed: Mask, risk: Vector, share: float, random: np.random.Generator) -> Mask:
    """Reviewers pick runs by risk, and by a hunch that partly knows the outcome."""
    hunch = risk + 0.5 * failed + random.normal(0, 0.2, len(risk))
    return np.asarray(hunch > np.quantile(hunch, 1 - share))


def estimate(success: Vector, risk: Vector) -> audit.Estimate | None:
    """The product's estimate for runs that all ended normally, given in audit order."""
    unjudged, chance = np.isnan(success), 1 - risk
    counts = audit.Counts(
        finished=len(success),
        ended_normally=len(success),
        unjudged=int(unjudged.sum()),
        successes=int(np.nansum(success)),
        chances=float(chance.sum()),
        unjudged_chances=float(chance[unjudged].sum()),
    )
    return audit.estimate(counts, success, chance)


def repeat(
    failed: Mask, risk: Vector, review: Review, repeats: int, learn: Learn | None = None
) -> Result:
    """Reviewers see `risk`. So does the estimate, unless `learn` gives it another."""
    truth, found, verdicts = 1 - failed.mean(), [], []
    present = risk <= np.quantile(risk, 1 - review.late)
    for seed in range(repeats):
        random = np.random.default_rng(seed)
        order = random.permutation(len(failed))  # as other run ids would give
        judged = worst_runs(failed, risk, review.worst, random) & present
        sample = order[present[order]][: review.audited]
        judged[sample[~(failed[sample] & (random.random(len(sample)) < review.skipped))]] = True
        verdicts.append(1 - failed[judged].mean() - truth)
        used = learn(judged) if learn else risk
        if each := estimate(np.where(judged, ~failed, np.nan)[order], used[order]):
            covers = each.low - 1e-9 <= truth <= each.high + 1e-9
            found.append((covers, (each.high - each.low) / 2, each.rate - truth))
    coverage, margin, bias = np.mean(found, axis=0) if found else (np.nan,) * 3
    return Result(len(found) / repeats, coverage, margin, bias, float(np.mean(verdicts)))
