"""The main answers together, over one connection to the store."""

from collections.abc import Sequence

import pyarrow as pa

from lusser_collector.analysis import (
    agreement,
    causes,
    completion,
    compounding,
    drops,
    estimates,
    patterns,
    risk_quality,
    scores,
    signals,
)
from lusser_collector.analysis.selection import Selection

_TOP = 10


def report(
    selection: Selection, by: str | Sequence[str], target: float, steps: int, review_load: float
) -> dict[str, pa.Table]:
    return {
        "completion": completion.completion(selection),
        "groups": completion.completion(selection, by),
        "estimate": estimates.estimate(selection),
        "estimated_groups": estimates.estimate(selection, by),
        "patterns": patterns.patterns(selection, _TOP),
        "scores": scores.summary(selection),
        "agreement": agreement.agreement(selection),
        "drop": drops.drop(selection),
        "consistency": completion.consistency(selection),
        "tasks": completion.tasks(selection, _TOP),
        "compounding": compounding.compounding(selection, target, steps),
        "lengths": compounding.lengths(selection),
        "calls": causes.calls(selection),
        "repairs": causes.repairs(selection),
        "tools": causes.tools(selection, _TOP),
        "errors": causes.errors(selection, _TOP),
        "models": causes.models(selection, _TOP),
        "first_failures": causes.first_failures(selection, _TOP),
        "waste": causes.waste(selection),
        "paths": causes.paths(selection, _TOP),
        "risk_quality": risk_quality.risk_quality(selection),
        "signals": risk_quality.signals(selection),
        "flags": signals.flags(selection),
        "confidence": signals.confidence(selection, review_load),
        "calibration": signals.calibration(selection),
    }
