"""Floors and ceilings on the means of scores.

A strict gate also fails when the interval reaches past the limit, or when the evaluator failed on a
run. A baseline holds no scores.
"""

import math
from collections.abc import Iterator, Mapping

from lusser_collector.analysis import agreement, scores
from lusser_collector.analysis.selection import Row, Selection
from lusser_collector.analysis.words import counted, listed, score_number
from lusser_collector.dialects.values import finite_float
from lusser_collector.errors import BadInput

Limits = Mapping[str, float]  # by the score's name


def checked_limits(setting: str, given: Limits | None) -> dict[str, float]:
    limits = {}
    for name, value in given.items() if isinstance(given, Mapping) else ():
        if (limit := finite_float(value)) is not None:
            limits[str(name)] = limit
    if given is not None and not (isinstance(given, Mapping) and len(limits) == len(given)):
        raise BadInput(
            f'{setting} needs a number for each name. Write it like {{"grounded": 0.8}}.'
        )
    return limits


def score_gates(
    selection: Selection, floors: Limits, ceilings: Limits, strict: bool, runs: int
) -> Iterator[Row]:
    """`runs` is how many the selection has."""
    if not floors and not ceilings:
        return
    found = {row["name"]: row for row in scores.summaries(selection)}
    tested = {row["name"]: row["result"] for row in agreement.agreements(selection)}
    for limits, is_floor in ((floors, True), (ceilings, False)):
        for name, limit in limits.items():
            row = found.get(name, {"mean": None, "runs": 0, "errors": 0})
            # A gate that cannot be measured must not look like one that held.
            if row["mean"] is None:
                passed, sentences = False, [_unmeasured(name, row, found)]
            else:
                passed, sentences = _held(row, limit, is_floor, strict, runs)
            if row["errors"]:
                passed &= not strict
                sentences.append(f"Left out: {counted(row['errors'], 'run')} on which it failed.")
            if tested.get(name) == agreement.CHANCE:
                sentences.append("It agrees with people's verdicts no better than chance.")
            elif tested.get(name) == agreement.REVERSED and is_floor:
                sentences.append("It is higher on the runs that people judged failed.")
            gate = {"gate": f"score {name}", "passed": passed, "observed": row["mean"]}
            yield gate | {"limit": limit, "detail": " ".join(sentences)}


def _unmeasured(name: str, row: Row, found: Mapping[str, Row]) -> str:
    if row["runs"]:
        return "It has only labels, which have no mean. Give numbers, booleans, or pass and fail."
    others = [other for other, each in found.items() if each["runs"]]
    offer = f"These runs have {listed(others)}." if others else "Run `lusser evaluate` first."
    return f"No run has the score {name!r}. {offer}"


def _held(
    row: Row, limit: float, is_floor: bool, strict: bool, runs: int
) -> tuple[bool, list[str]]:
    def keeps(value: float) -> bool:  # A mean of equal numbers can be a rounding error off them.
        return (value >= limit if is_floor else value <= limit) or math.isclose(value, limit)

    spread = f", {score_number(row['low'])} to {score_number(row['high'])}"
    sentences = [
        f"The mean is {score_number(row['mean'])} ({row['finished']:,} of {counted(runs, 'run')}"
        f"{'' if row['low'] is None else spread}); the {'floor' if is_floor else 'ceiling'} is "
        f"{score_number(limit)}."
    ]
    passed, bound = keeps(row["mean"]), row["low" if is_floor else "high"]
    if passed and (bound is None or not keeps(bound)):
        passed = not strict
        side = "below" if is_floor else "above"
        sentences.append(
            "One run has no interval." if bound is None else f"The interval reaches {side} it."
        )
    return passed, sentences
