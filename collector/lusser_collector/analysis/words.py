"""Figures as people read them. What is not known is a dash."""

from collections.abc import Mapping, Sequence
from typing import Any


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str], most: int = 10) -> str:
    return ", ".join(names[:most]) + (" and more" if len(names) > most else "")


def percent(share: float | None) -> str:
    if share is None:
        return "-"
    if 0 < share < 1:  # never "100.0%" when something failed, or "0.0%" when something happened
        share = min(0.999, max(0.001, share))
    return f"{share:.1%}"


def interval(low: float | None, high: float | None) -> str:
    return "-" if low is None else f"{percent(low)} to {percent(high)}"


def points(difference: float) -> str:
    return f"{difference * 100:+.1f}"


def dollars(amount: float | None) -> str:
    if amount is None:
        return "-"
    return f"${amount:,.2f}" if amount >= 0.1 or not amount else f"${amount:.{_places(amount)}f}"


def _places(amount: float) -> int:
    return 4 if amount >= 0.001 else 6


def duration(ms: float | None) -> str:
    if ms is None:
        return "-"
    return f"{round(ms, 1):g} ms" if ms < 1000 else f"{ms / 1000:,.1f} s"


def shorten(text: str | None, most: int) -> str:
    line = " ".join((text or "").split())
    return line if len(line) <= most else line[: most - 3] + "..."


def score_number(number: float) -> str:
    return f"{number:,.0f}" if 1000 <= abs(number) < 1e9 else f"{number:.3g}"


def score_mean(mean: float | None, kind: str | None) -> str:
    """The mean of booleans, or of labels such as pass and fail, is a share."""
    return score_number(mean) if kind == "number" and mean is not None else percent(mean)


def score_interval(row: Mapping[str, Any]) -> str:
    ends = (score_mean(row[end], row["kind"]) for end in ("low", "high"))
    return "-" if row["low"] is None else " to ".join(ends)


def score_change(row: Mapping[str, Any]) -> str:
    """Of a row of a comparison's `scores`."""

    def signed(change: float) -> str:
        return "+" * (change > 0) + score_number(change) if is_number else points(change)

    if row["difference"] is None:
        return "-"
    is_number = row["kind"] == "number"
    spread = "" if row["low"] is None else f" ({signed(row['low'])} to {signed(row['high'])})"
    return f"{signed(row['difference'])}{'' if is_number else ' points'}{spread}"


def score_value(row: Mapping[str, Any]) -> str:
    """Of a row of `scores`."""
    if row["value"] is None:
        return str(row["label"])
    value = str(bool(row["value"])).lower() if row["kind"] == "boolean" else f"{row['value']:.6g}"
    return f"{value} ({row['label']})" if row["label"] else value
