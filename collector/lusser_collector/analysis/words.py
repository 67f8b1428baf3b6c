"""Figures as people read them. What is not known is a dash."""

from collections.abc import Sequence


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
