"""The experiments. Each gives every run of a set a risk that did not see that run's verdict."""

import numpy as np
import pyarrow as pa
from scipy import stats

from benchmarks.risk.sets import JudgedSet, Mask, Vector
from lusser_collector.risk.scoring import Scorer


def auroc(data: JudgedSet, risk: Vector, among: Mask | bool = True) -> float:
    """Within each version that has three runs of either outcome, weighted by its runs."""
    values, sizes = [], []
    for version in set(data.version):
        part = (data.version == version) & among
        failed = data.failed[part]
        if 2 < (count := failed.sum()) < len(failed) - 2:
            ranks = stats.rankdata(risk[part])[failed].sum()
            values.append((ranks - count * (count + 1) / 2) / count / (len(failed) - count))
            sizes.append(len(failed))
    return float(np.average(values, weights=sizes)) if values else np.nan


def calibration_error(failed: Mask, risk: Vector) -> float:
    """The mean gap between risk and the failure rate, over five bins of equal size."""
    bins = np.array_split(np.argsort(risk), 5)
    return float(sum(abs(failed[it].sum() - risk[it].sum()) for it in bins) / len(risk))


def no_verdicts(data: JudgedSet) -> Vector:
    return data.risk(data.none)


def new_version(data: JudgedSet) -> Vector:
    risk = np.full(len(data.ids), np.nan)
    for fold in set(data.version_fold):
        scored = data.version_fold == fold
        risk[scored] = data.risk(~scored)[scored]
    return risk


def new_tasks(data: JudgedSet, *, alone: bool = False) -> Vector:
    """No judged run has the scored run's task or version. `alone` removes the unjudged runs too."""
    risk = np.full(len(data.ids), np.nan)
    for fold in range(15):
        version, task = data.version_fold == fold % 3, data.task_fold == fold % 5
        if (scored := version & task).any():
            judged = ~version & ~task
            risk[scored] = (
                _direct(data, judged, judged, scored) if alone else data.risk(judged)[scored]
            )
    return risk


def new_tasks_alone(data: JudgedSet) -> Vector:
    return new_tasks(data, alone=True)


def one_version(data: JudgedSet) -> Vector:
    risk = np.full(len(data.ids), np.nan)
    for version in set(data.version):
        part = data.version == version
        risk[part] = _direct(data, part, data.none, part)
    return risk


def _direct(data: JudgedSet, stored: Mask, judged: Mask, scored: Mask) -> Vector:
    """The product's model on the imported digests, for a history of only the `stored` runs."""
    if not stored.any():  # a set with one version has nothing to learn from
        return np.full(scored.sum(), np.nan)
    reference = data.digests.append_column("success", pa.array(~data.failed, mask=~judged))
    return np.array(Scorer(reference.filter(stored)).score(data.digests.filter(scored))["risk"])
