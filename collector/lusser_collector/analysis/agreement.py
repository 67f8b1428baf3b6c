"""How well each score agrees with people's verdicts, so that nobody trusts a judge blindly."""

from collections import defaultdict

import pyarrow as pa

from lusser_collector.analysis.scores import by_run
from lusser_collector.analysis.selection import Row, Selection
from lusser_collector.analysis.signals import ENOUGH
from lusser_collector.analysis.stats import auroc, auroc_margin, ratio, wilson
from lusser_collector.analysis.tables import make_table
from lusser_collector.analysis.words import counted

TOO_FEW, CHANCE, REVERSED = "too few runs", "no better than chance", "reversed"


def agreement(selection: Selection) -> pa.Table:
    return make_table(
        agreements(selection),
        name=str,
        **dict.fromkeys(("runs", "failed", "missed_failures", "false_alarms"), int),
        **dict.fromkeys(("agreement", "low", "high", "kappa"), float),
        **dict.fromkeys(("auroc", "auroc_low", "auroc_high"), float),
        result=str,
        reading=str,
    )


def agreements(selection: Selection) -> list[Row]:
    """A reviewer's own scores are left out, because they would agree with their own verdicts."""
    levels: dict[str, list[Row]] = defaultdict(list)
    for row in selection.rows(f"""
        select name, if(verdict_source = 'person', value, null) as level,
            min(value) >= 0 and max(value) <= 1 as is_share,
            count(*) filter (outcome = 'completed') as good,
            count(*) filter (outcome <> 'completed') as bad
        from ({by_run("source <> 'person'")}) join runs using (run_id) where value is not null
        group by 1, 2 order by 1, 2"""):
        levels[row["name"]].append(row)
    return [{"name": name} | _figures(found) for name, found in levels.items()]


def _figures(all_levels: list[Row]) -> Row:
    levels = [level for level in all_levels if level["level"] is not None]
    good, bad = (sum(level[name] for level in levels) for name in ("good", "bad"))
    row: Row = {"runs": good + bad, "failed": bad, "result": TOO_FEW}
    area = auroc((level["good"], level["bad"]) for level in levels)
    if area is not None and min(good, bad) >= ENOUGH:
        margin = auroc_margin(area, good, bad)
        low, high = max(area - margin, 0), min(area + margin, 1)
        result = "better than chance" if low > 0.5 else REVERSED if high < 0.5 else CHANCE
        row |= {"auroc": area, "auroc_low": low, "auroc_high": high, "result": result}
    if levels and all(level["is_share"] for level in all_levels):
        missed = sum(level["bad"] for level in levels if level["level"] >= 0.5)
        alarms = sum(level["good"] for level in levels if level["level"] < 0.5)
        row |= _at_half(good, bad, missed, alarms)
    return row | {"reading": _reading(row)}


def _at_half(good: int, bad: int, missed: int, alarms: int) -> Row:
    """A score from 0 to 1 passes a run at 0.5. Cohen's kappa discounts agreement by chance."""
    runs, passed = good + bad, good - alarms + missed
    agreed = 1 - (missed + alarms) / runs
    by_chance = (good * passed + bad * (runs - passed)) / runs**2
    low, high = wilson(agreed, runs)
    return {
        "missed_failures": missed,
        "false_alarms": alarms,
        "agreement": agreed,
        "low": low,
        "high": high,
        "kappa": ratio(agreed - by_chance, 1 - by_chance),
    }


def _reading(row: Row) -> str:
    good, bad = row["runs"] - row["failed"], row["failed"]
    sentences = []
    if row["result"] == REVERSED:
        return (
            f"It is higher on failed runs: of a failed run and a good one, the failed one scores "
            f"higher {1 - row['auroc']:.0%} of the time. Unless it measures harm, do not trust it."
        )
    if row.get("agreement") is not None:
        sentences.append(
            f"It agrees with people on {row['agreement']:.0%} of {counted(row['runs'], 'run')}: "
            f"it passed {row['missed_failures']:,} of the {bad:,} that failed, and failed "
            f"{row['false_alarms']:,} of the {good:,} that were good."
        )
    if row["result"] == TOO_FEW:
        sentences.append(
            f"It is untested until people have judged {ENOUGH} failed runs and {ENOUGH} good ones "
            f"that have it; there are {bad:,} and {good:,}."
        )
    else:
        sentences.append(
            f"Of a good run and a failed one, the good one scores higher {row['auroc']:.0%} of the "
            f"time ({row['auroc_low']:.0%} to {row['auroc_high']:.0%}; a coin gets 50%)."
        )
    if row["result"] == CHANCE:
        sentences.append("Do not take it for a sign of success.")
    return " ".join(sentences)
