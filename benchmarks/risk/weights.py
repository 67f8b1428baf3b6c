"""Fitting the built-in weights: on every set for the product, or with one left out to measure."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

from benchmarks.risk.sets import JudgedSet, Mask, Vector
from lusser_collector.derive.digest import unpack
from lusser_collector.risk import weights as built_in
from lusser_collector.risk.features import FAILED, GOOD, NAMES, Comparison, Floats
from lusser_collector.risk.peers import RequestIndex

Weights = dict[str, float]

_RUNS_A_SET = 1000
_WORTH = 400  # Each set counts as this many runs, whatever its size.


class Examples(NamedTuple):
    features: Floats
    failed: Mask
    version: NDArray[np.str_]


def using(weights: Mapping[str, float]) -> AbstractContextManager[object]:
    """Put these in the place of the built-in weights, in this process."""
    return patch.dict(built_in.WEIGHTS, weights)


def left_out(name: str, sets: Iterable[JudgedSet]) -> Weights:
    return fit(tuple(each for each in sets if each.name != name))


@cache
def fit(sets: tuple[JudgedSet, ...]) -> Weights:
    """No weight is negative. Each version has its own intercept, so knowing it earns nothing."""
    parts = [_examples(each) for each in sets]
    features = np.concatenate([part.features for part in parts])
    failed = np.concatenate([part.failed for part in parts])
    labels = [f"{at} {version}" for at, part in enumerate(parts) for version in part.version]
    group = np.unique(labels, return_inverse=True)[1]
    share = np.concatenate([np.full(len(it.failed), _WORTH / len(it.failed)) for it in parts])
    inputs = np.hstack([features, np.eye(group.max() + 1)[group]])
    is_feature = np.arange(inputs.shape[1]) < len(NAMES)
    hold, centre = np.where(is_feature, 3, 0.1), np.where(is_feature, 0.4, 0)

    def loss(weights: Vector) -> tuple[float, Vector]:
        odds, pull = inputs @ weights, hold * (weights - centre)
        value = share @ (np.logaddexp(0, odds) - failed * odds) + pull @ (weights - centre) / 2
        return value, inputs.T @ (share * (special.expit(odds) - failed)) + pull

    bounds = [(0 if it else None, None) for it in is_feature]
    found = optimize.minimize(loss, centre, jac=True, method="L-BFGS-B", bounds=bounds).x[
        is_feature
    ]
    intercept = optimize.brentq(
        lambda it: share @ (special.expit(features @ found + it) - failed), -9, 9
    )
    return dict(zip([*NAMES, "intercept"], np.round([*found, intercept], 2).tolist(), strict=True))


def write(weights: Weights) -> Path:
    path = Path(built_in.__file__)
    lines = "".join(f'    "{name}": {value},\n' for name, value in weights.items())
    path.write_text(f"{path.read_text().partition('WEIGHTS = ')[0]}WEIGHTS = {{\n{lines}}}\n")
    return path


@cache
def _examples(data: JudgedSet) -> Examples:
    """A set's features with none, a fifth and most of its verdicts known."""
    runs = unpack(data.digests["digest"].to_pylist())
    random, count = np.random.default_rng(0), len(runs)
    peers = RequestIndex(runs, count // 2).search(runs, np.arange(count))
    comparison = Comparison(runs, runs, peers)
    verdicts = np.where(data.failed, FAILED, GOOD).astype(np.int8)
    part = random.permutation(count)[:_RUNS_A_SET]
    known = [random.random(count) < share for share in (0, 0.2, 0.7)]
    features = np.vstack([comparison.features(verdicts * mask)[part] for mask in known])
    return Examples(features, np.tile(data.failed[part], 3), np.tile(data.version[part], 3))
