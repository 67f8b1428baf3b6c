"""How each score differs between two sets of runs."""

import math
from collections.abc import Iterator
from statistics import fmean, stdev
from typing import Any

from lusser_collector.analysis import scores
from lusser_collector.analysis.selection import Row, Selection
from lusser_collector.analysis.stats import Difference, t_quantile, unpaired

COLUMNS: dict[str, Any] = {
    "name": str,
    "label": str,
    "kind": str,
    "result": str,
    **dict.fromkeys(("difference", "low", "high", "base_mean", "candidate_mean"), float),
    **dict.fromkeys(("base_runs", "candidate_runs", "paired_tasks"), int),
}

_MOST_PAIRS = 200_000


def score_changes(base: Selection, candidate: Selection) -> list[Row]:
    """The results are "higher" and "lower", because only the user knows which is better."""
    before, after = (
        {row["name"]: row for row in scores.summaries(side) if row["runs"]}
        for side in (base, candidate)
    )
    shared = before.keys() & after.keys()
    tasks = [_by_task(side) if shared else {} for side in (base, candidate)]
    rows = []
    for name in sorted(before | after):
        old, new = (side.get(name, {"runs": 0, "mean": None}) for side in (before, after))
        row = {"name": name, "kind": (new if new["runs"] else old)["kind"], "paired_tasks": 0}
        row |= {"base_runs": old["runs"], "candidate_runs": new["runs"], "result": "cannot tell"}
        row |= {"base_mean": old["mean"], "candidate_mean": new["mean"]}
        if None not in (old["mean"], new["mean"]):
            rows.append(row | _of_means(old, new, *(side.get(name, {}) for side in tasks)))
        elif name in shared:
            rows += (row | each for each in _of_labels(old, new))
        else:
            rows.append(row)
    return rows


def _by_task(selection: Selection) -> dict[str, dict[str, Row]]:
    # Past the limit, the hash picks the same tasks on both sides.
    found: dict[str, dict[str, Row]] = {}
    for row in selection.rows(f"""
        select name, task, avg(value) as mean, count(*) as runs
        from ({scores.by_run()}) join runs using (run_id)
        where task is not null and value is not null
        group by name, task order by hash(task) limit {_MOST_PAIRS}"""):
        found.setdefault(row["name"], {})[row["task"]] = row
    return found


def _of_means(old: Row, new: Row, old_tasks: dict[str, Row], new_tasks: dict[str, Row]) -> Row:
    """Paired by task under the same rule as completion, and otherwise Welch's interval."""
    pairs = [(old_tasks[task], new_tasks[task]) for task in old_tasks if task in new_tasks]
    kept = (
        sum(pair[side]["runs"] for pair in pairs) / whole["finished"]
        for side, whole in enumerate((old, new))
    )
    changes = [after["mean"] - before["mean"] for before, after in pairs]
    # Tasks that all changed alike would give an interval of no width.
    if len(pairs) > 1 and max(kept) >= 0.5 and (spread := stdev(changes)) > 1e-9:
        margin = t_quantile(len(pairs) - 1) * spread / math.sqrt(len(pairs))
        return _told(fmean(changes), margin) | {"paired_tasks": len(pairs)}
    if old["is_binary"] and new["is_binary"]:
        return _told_shares(unpaired(old["mean"], old["size"], new["mean"], new["size"]))
    difference = new["mean"] - old["mean"]
    if "variance" not in old or "variance" not in new:  # a side has one run
        return {"difference": difference}
    freedom = max(1, int(min(old["size"], new["size"])) - 1)
    return _told(difference, t_quantile(freedom) * math.sqrt(old["variance"] + new["variance"]))


def _of_labels(old: Row, new: Row) -> Iterator[Row]:
    """A label's mean is the share of the scored runs that have it."""
    counts = [{each["label"]: each["runs"] for each in side["labels"]} for side in (old, new)]
    for label in counts[0] | counts[1]:
        # A full list may have left the label out.
        if all(label in side or len(side) < scores.MOST_LABELS for side in counts):
            before, after = (
                counts[0].get(label, 0) / old["runs"],
                counts[1].get(label, 0) / new["runs"],
            )
            row = {"label": label, "kind": "label", "base_mean": before, "candidate_mean": after}
            yield row | _told_shares(unpaired(before, old["runs"], after, new["runs"]))


def _told(difference: float, margin: float) -> Row:
    is_clear = abs(difference) > margin + 1e-9
    result = ("higher" if difference > 0 else "lower") if is_clear else "cannot tell"
    bounds = {"low": difference - margin, "high": difference + margin}
    return {"result": result, "difference": difference} | bounds


def _told_shares(found: Difference) -> Row:
    result = {"better": "higher", "worse": "lower"}.get(found.result, found.result)
    return {"result": result, "difference": found.estimate, "low": found.low, "high": found.high}
