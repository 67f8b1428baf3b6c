"""How much history a home keeps, and where."""

import re
from dataclasses import dataclass

from lusser_collector.errors import BadInput

HOUR, DAY = 3600, 86_400
SMALLEST_SIZE = 5 * 10**6

_SECONDS = {"s": 1, "m": 60, "h": HOUR, "d": DAY, "w": 7 * DAY, "y": 365 * DAY}
_AMOUNT = r"(\d{1,9}(?:\.\d+)?) ?"


@dataclass(frozen=True, kw_only=True)
class Limits:
    """In seconds and bytes. None is no limit."""

    retention: float | None = None
    max_size: int | None = None
    archive_after: float | None = None

    def __post_init__(self) -> None:
        if self.max_size is not None and self.max_size < SMALLEST_SIZE:
            raise BadInput(f"The size limit is too small. Give {size(SMALLEST_SIZE)} or more.")
        both = self.retention is not None and self.archive_after is not None
        if both and (self.retention or 0) <= (self.archive_after or 0):
            raise BadInput("Runs would be removed before they are archived. Keep them for longer.")


def read_age(text: str | None) -> float | None:
    if text is None:
        return None
    if not (found := re.fullmatch(rf"{_AMOUNT}([smhdwy])", text.strip())):
        raise BadInput(f"{text!r} is not an age. Write it like 90m, 12h, 30d, 6w or 1y.")
    return float(found[1]) * _SECONDS[found[2]]


def read_size(text: str | None) -> int | None:
    if text is None:
        return None
    if not (found := re.fullmatch(rf"{_AMOUNT}([kmgt])(i?)b?", text.strip().lower())):
        raise BadInput(f"{text!r} is not a size. Write it like 500MB, 20GB or 1TiB.")
    return int(float(found[1]) * (1024 if found[3] else 1000) ** ("kmgt".index(found[2]) + 1))


def age(seconds: float) -> str:
    unit = next((unit for unit in "dhm" if seconds >= _SECONDS[unit]), "s")
    return f"{seconds / _SECONDS[unit]:.4g}{unit}"


def size(count: int) -> str:
    power = min(4, (len(str(count)) - 1) // 3)
    return f"{count / 1000**power:,.1f} {' kMGT'[power]}B" if power else f"{count} B"
