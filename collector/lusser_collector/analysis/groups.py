"""What `by` means: a label of the run, or a stretch of time."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from lusser_collector.analysis.selection import LABELS, Row, Selection
from lusser_collector.analysis.values import attribute_names
from lusser_collector.analysis.words import listed
from lusser_collector.errors import BadInput

_MINUTE, _HOUR, _DAY = 60, 3600, 86400
_WIDTHS = (
    *(minutes * _MINUTE for minutes in (1, 2, 5, 10, 15, 30)),
    *(hours * _HOUR for hours in (1, 2, 3, 6, 12)),
    *(days * _DAY for days in (1, 2, 7, 14, 28)),
)
_RUNS_A_BUCKET = 10


class Groups:
    """The SQL and the output columns for one or more `by` names."""

    def __init__(self, selection: Selection, by: str | Sequence[str]) -> None:
        # Users' names stay out of the SQL: the keys are numbered, and renamed afterwards.
        self.keys: dict[str, str] = {}
        self.columns: dict[str, Any] = {}
        self._names: dict[str, str] = {}
        self._constants: Row = {}
        for number, name in enumerate([by] if isinstance(by, str) else by or ()):
            key = f"key_{number}"
            self._names[key] = name
            if name in ("time", "hour", "day"):
                width = {"hour": _HOUR, "day": _DAY}.get(name) or fitting_width(selection)
                self.keys[key], self.columns[name] = bucket_sql(width), datetime
                if name == "time":
                    self._constants["bucket_seconds"] = width
            else:
                _check_label(selection, name)
                self.keys[key], self.columns[name] = selection.label(name), str
        self.columns |= dict.fromkeys(self._constants, int)

    def named(self, row: Row) -> Row:
        if clash := set(self._names.values()) & set(row):
            name = clash.pop()
            raise BadInput(f"{name!r} is also a column of the answer. Write attributes.{name}.")
        return row | self._constants | {name: row[key] for key, name in self._names.items()}


def bucket_sql(width: int) -> str:
    return f"make_timestamptz(epoch_us(started_at) // {width * 10**6} * {width * 10**6})"


def fitting_width(selection: Selection, most: int = 48, runs_a_bucket: int = _RUNS_A_BUCKET) -> int:
    """A bucket's width in seconds: the finest that fits the time range and has enough runs."""
    extent = selection.row("""
        select count(started_at) as runs,
            coalesce(epoch(max(started_at)) - epoch(min(started_at)), 0) as seconds
        from runs""")
    buckets = min(most, max(8, extent["runs"] // runs_a_bucket))
    return next((width for width in _WIDTHS if extent["seconds"] < width * buckets), _WIDTHS[-1])


def _check_label(selection: Selection, name: str) -> None:
    if name in LABELS:
        return
    everything = Selection(selection.connection)
    if not everything.rows(
        f"select 1 from runs where {everything.label(name)} is not null limit 1"
    ):
        known = [*LABELS, "time", "hour", "day", *attribute_names(everything)]
        raise BadInput(f"No run has the attribute {name!r}. Group by one of {listed(known, 30)}.")
