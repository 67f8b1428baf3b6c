"""Whether flags and confidence are worth reading."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import pyarrow as pa

from lusser.rules.flags import FLAGS
from lusser_collector.analysis.selection import FINISHED, JUDGED, Row, Selection
from lusser_collector.analysis.stats import auroc, ratio, wilson
from lusser_collector.analysis.tables import make_table
from lusser_collector.errors import BadInput

ENOUGH = 10  # of each kind of case, before a share of them means much

_RIGHT = """status = 'ok'
    and not list_contains(flags, 'wrong_tool') and not list_contains(flags, 'loop')"""
PRECISION_COLUMNS: dict[str, Any] = {
    "runs": int,
    "failed": int,
    **dict.fromkeys(("precision", "low", "high", "recall", "base_rate"), float),
    "reading": str,
}
_HUNDREDTHS = [hundredth / 100 for hundredth in range(101)]
# Token probabilities crowd between 0.99 and 1.
_NEAR_ONE = [
    *(each / 1000 for each in range(991, 1000)),
    0.9995,
    0.9999,
    0.99995,
    0.99999,
    0.999999,
]
_THRESHOLD_COLUMNS: dict[str, Any] = {
    "threshold": float,
    "flagged": int,
    "review_load": float,
    "caught": int,
    "precision": float,
    "recall": float,
}


class Level(NamedTuple):
    confidence: float
    good: int
    bad: int


def flags(selection: Selection) -> pa.Table:
    cells = selection.rows(f"""
        select flags, outcome <> 'completed' as failed, count(*) as runs
        from runs where {JUDGED} group by all""")
    named = [cell | {"names": cell["flags"] and [*cell["flags"], "any"]} for cell in cells]
    rows = [row | {"flag": flag} for flag, row in precisions(named, (*FLAGS, "any")).items()]
    return make_table(rows, flag=str, **PRECISION_COLUMNS)


def precisions(cells: list[Row], names: Iterable[str]) -> dict[str, Row]:
    """Each name as a sign of failure. A cell counts the `runs` with equal `names` and `failed`."""
    verified, failures = _runs_and_failures(cells)
    rows = {}
    for name in names:
        runs, failed = _runs_and_failures([cell for cell in cells if name in (cell["names"] or ())])
        precision = ratio(failed, runs)
        low, high = wilson(precision, runs)
        if min(runs, failures, verified - failures) < ENOUGH:
            reading = "too few runs"
        elif low and low > failures / verified:
            reading = "worth reading"
        else:
            reading = "not clearly above chance"
        rows[name] = {
            "runs": runs,
            "failed": failed,
            "precision": precision,
            "low": low,
            "high": high,
            "recall": ratio(failed, failures),
            "base_rate": ratio(failures, verified),
            "reading": reading,
        }
    return rows


def _runs_and_failures(cells: list[Row]) -> tuple[int, int]:
    return sum(c["runs"] for c in cells), sum(c["runs"] for c in cells if c["failed"])


def calibration(selection: Selection) -> pa.Table:
    tenths: dict[int, list[Level]] = defaultdict(list)
    for level in _levels(_step_counts(selection)):
        tenths[min(9, int(round(level.confidence * 10, 9)))].append(level)
    rows = []
    for tenth, levels in tenths.items():
        steps = sum(good + bad for _, good, bad in levels)
        right = sum(level.good for level in levels) / steps
        low, high = wilson(right, steps)
        mean = sum(value * (good + bad) for value, good, bad in levels) / steps
        rows.append(
            {
                "confidence_from": tenth / 10,
                "confidence_to": (tenth + 1) / 10,
                "steps": steps,
                "mean_confidence": mean,
                "right_share": right,
                "low": low,
                "high": high,
            }
        )
    bounds = dict.fromkeys(("confidence_from", "confidence_to"), float)
    shares = dict.fromkeys(("mean_confidence", "right_share", "low", "high"), float)
    return make_table(rows, **bounds, steps=int, **shares)


def confidence(selection: Selection, review_load: float) -> pa.Table:
    if not 0 <= review_load <= 1:
        raise BadInput(f"A review load of {review_load:g} is no share. Give one from 0 to 1.")
    steps = _step_counts(selection)
    cases = [("failed runs", None, _run_counts(selection)), ("wrong calls", None, steps)]
    for source in sorted({row["source"] for row in steps} - {None}):
        cases.append(("wrong calls", source, [row for row in steps if row["source"] == source]))
    rows = [
        {"predicts": predicts, "source": source} | _predictive_value(counts, review_load)
        for predicts, source, counts in cases
    ]
    return make_table(
        rows,
        predicts=str,
        source=str,
        cases=int,
        failures=int,
        auroc=float,
        **_THRESHOLD_COLUMNS,
        too_few=bool,
    )


def thresholds(selection: Selection) -> pa.Table:
    return make_table(_curve(_run_counts(selection)), **_THRESHOLD_COLUMNS)


def _predictive_value(counts: list[Row], review_load: float) -> Row:
    levels = _levels(counts)
    good, bad = sum(level.good for level in levels), sum(level.bad for level in levels)
    affordable = [row for row in _curve(counts) if row["review_load"] <= review_load]
    # Ties go to the lowest threshold.
    best = max(affordable, key=lambda row: row["caught"], default={})
    return (best if best.get("caught") else {}) | {
        "cases": good + bad,
        "failures": bad,
        "auroc": auroc((level.good, level.bad) for level in levels),
        "too_few": min(good, bad) < ENOUGH,
    }


def _curve(counts: list[Row]) -> list[Row]:
    """What each threshold would flag. Cases without a confidence count, but are never flagged.

    The load is a share of the `total`, judged or not, because people judge flagged runs first.
    """
    if not _levels(counts):
        return []
    total, failures = sum(row["total"] for row in counts), sum(row["bad"] for row in counts)
    levels = [row for row in counts if row["level"] is not None]
    levels.sort(key=lambda row: -row["level"])
    is_crowded = any(0.99 < row["level"] < 1 for row in levels)
    rows, flagged, judged, caught = [], 0, 0, 0
    for threshold in sorted(_HUNDREDTHS + (_NEAR_ONE if is_crowded else [])):
        while levels and levels[-1]["level"] < threshold:
            level = levels.pop()
            flagged += level["total"]
            judged, caught = judged + level["cases"], caught + level["bad"]
        rows.append(
            {
                "threshold": threshold,
                "flagged": flagged,
                "review_load": flagged / total,
                "caught": caught,
                "precision": ratio(caught, judged),
                "recall": ratio(caught, failures),
            }
        )
    return rows


def _levels(counts: Iterable[Row]) -> list[Level]:
    merged: dict[float, tuple[int, int]] = {}
    for row in counts:
        if row["level"] is not None and row["cases"]:
            good, bad = merged.get(row["level"], (0, 0))
            merged[row["level"]] = good + row["cases"] - row["bad"], bad + row["bad"]
    return [Level(level, *merged[level]) for level in sorted(merged)]


def _level_sql(value: str) -> str:
    """Bounds the rows that come back. Token probabilities crowd near 1, so it is finer there."""
    scale = f"if({value} > 0.999, 1e6, 1e4)"
    return f"floor(round({value} * {scale}, 6)) / {scale}"


def _step_counts(selection: Selection) -> list[Row]:
    return selection.rows(f"""
        select confidence_source as source, {_level_sql("confidence")} as level,
            count(*) as total, count(*) as cases, count(*) filter (not ({_RIGHT})) as bad
        from steps where confidence is not null and status <> 'waiting' group by all""")


def _run_counts(selection: Selection) -> list[Row]:
    """A run's confidence is that of its least confident step, as for the flag."""
    return selection.rows(f"""
        select {_level_sql("lowest_confidence")} as level,
            count(*) as total, count(*) filter (verified) as cases,
            count(*) filter (verified and outcome <> 'completed') as bad
        from runs where {FINISHED} group by all""")
