"""How well signals and risk tell failed runs from good ones, by this history's own verdicts."""

import pyarrow as pa

from lusser.rules.signals import SIGNALS
from lusser_collector.analysis.selection import FINISHED, Row, Selection
from lusser_collector.analysis.signals import ENOUGH, PRECISION_COLUMNS, precisions
from lusser_collector.analysis.stats import auroc, auroc_margin, ratio
from lusser_collector.analysis.tables import make_table

_RISKIEST = 0.2


def signals(selection: Selection) -> pa.Table:
    """The signals that some finished run has, those with the most failures first."""
    cells = selection.rows(f"""
        select signals as names, {selection.judged} as judged, outcome <> 'completed' as failed,
            count(*) as runs
        from runs where {FINISHED} group by all""")
    rows: list[Row] = [
        row
        | {"signal": name, "meaning": SIGNALS[name].sentence}
        | {"seen": sum(cell["runs"] for cell in cells if name in (cell["names"] or ()))}
        for name, row in precisions([cell for cell in cells if cell["judged"]], SIGNALS).items()
    ]
    rows.sort(key=lambda row: (-row["failed"], -row["seen"]))
    seen = (row for row in rows if row["seen"])
    return make_table(seen, signal=str, meaning=str, seen=int, **PRECISION_COLUMNS)


def risk_quality(selection: Selection) -> pa.Table:
    levels = selection.rows(f"""
        select round(risk::double, 3) as risk, count(*) filter (outcome = 'completed') as good,
            count(*) filter (outcome <> 'completed') as bad
        from runs where {selection.judged} and risk is not null group by 1 order by 1 desc""")
    good, bad = (sum(level[name] for level in levels) for name in ("good", "bad"))
    risks = sum(level["risk"] * (level["good"] + level["bad"]) for level in levels)
    row: Row = {
        "runs": good + bad,
        "failed": bad,
        "mean_risk": ratio(risks, good + bad),
        "failure_rate": ratio(bad, good + bad),
        "result": "too few runs",
    }
    area = auroc((level["good"], level["bad"]) for level in levels)
    if area is not None and min(good, bad) >= ENOUGH:
        margin = auroc_margin(area, good, bad)
        row |= {
            "auroc": area,
            "low": max(area - margin, 0),
            "high": min(area + margin, 1),
            "riskiest_failure_rate": _riskiest_failure_rate(levels, good + bad),
            "result": "better than chance" if area - margin > 0.5 else "no better than chance",
        }
    shares = ("auroc", "low", "high", "mean_risk", "failure_rate", "riskiest_failure_rate")
    return make_table(
        [row | {"reading": _reading(row)}],
        runs=int,
        failed=int,
        **dict.fromkeys(shares, float),
        result=str,
        reading=str,
    )


def _riskiest_failure_rate(levels: list[Row], runs: int) -> float:
    """Runs of equal risk at the boundary count in proportion."""
    wanted, taken, failed = runs * _RISKIEST, 0.0, 0.0
    for level in levels:
        size = level["good"] + level["bad"]
        part = min(size, wanted - taken)
        taken, failed = taken + part, failed + part * level["bad"] / size
    return failed / wanted


def _reading(row: Row) -> str:
    if row["result"] == "too few runs":
        return (
            f"Risk is untested on these runs. Testing it takes verdicts on {ENOUGH} failed runs "
            f"and {ENOUGH} good ones; there are {row['failed']:,} and "
            f"{row['runs'] - row['failed']:,}."
        )
    ranking = (
        f"of a failed run and a good one, the failed one has the higher risk {row['auroc']:.0%} of "
        f"the time ({row['low']:.0%} to {row['high']:.0%}; a coin gets 50%)"
    )
    if row["result"] == "no better than chance":
        return (
            f"Risk is no better than chance so far: {ranking}. Do not rely on it to find "
            "failures; judge runs of the audit, which also teach it."
        )
    return (
        f"Risk works here: {ranking}. Of the riskiest fifth of judged runs, "
        f"{row['riskiest_failure_rate']:.0%} failed, against {row['failure_rate']:.0%} of all. "
        "To find failures, read the riskiest runs first."
    )
