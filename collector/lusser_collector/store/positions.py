"""Each forward target's position, in a file that survives a crash of the collector."""

import json
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from lusser_collector.common.durable import read_saved, write_private
from lusser_collector.store.sql import ASSESSED

FILE_NAME = "forwarding.json"

_FORMAT = 1


@dataclass(frozen=True)
class Position:
    batch: int = 0  # the target has accepted or rejected everything up to this batch
    sent_spans: int = 0
    rejected_spans: int = 0
    behind_since: float | None = None  # Unix seconds; everything stored before then was sent
    error: str | None = None  # why the last try failed
    active: bool = True  # whether the collector's latest start named this target


@dataclass(frozen=True)
class Lag:
    target: str
    waiting_spans: int
    seconds: float
    sent_spans: int
    rejected_spans: int
    error: str | None


class Positions:
    """For the one collector that serves the home. Safe in many threads."""

    def __init__(self, home: Path, targets: Sequence[str]) -> None:
        """A target that is left out keeps its place, but no longer holds back retention."""
        self._path = home / FILE_NAME
        self._lock = threading.Lock()
        known = _read(home)
        self._all = {
            target: replace(known.get(target, Position()), active=target in targets, error=None)
            for target in (*known, *targets)
        }
        if self._all != known:
            self._write()

    def __getitem__(self, target: str) -> Position:
        return self._all[target]

    def __setitem__(self, target: str, position: Position) -> None:
        with self._lock:
            if self._all[target] != position:
                self._all[target] = position  # first, so that a full disk does not cause repeats
                self._write()

    def _write(self) -> None:
        targets = {target: asdict(position) for target, position in self._all.items()}
        write_private(self._path, json.dumps({"format": _FORMAT, "targets": targets}, indent=2))


def forwarded_through(home: Path) -> int | None:
    """The last batch that every target has; None when nothing is being forwarded."""
    return min((position.batch for position in _active(home).values()), default=None)


def lags(home: Path, query: Callable[[str], Any]) -> list[Lag]:
    """One for each target of the collector's latest start, whether or not it still runs."""
    found = []
    for target, at in _active(home).items():
        waiting = query(f"""
            select (select count(*) from store.spans where batch > {at.batch:d})
                + (select count(*) from {ASSESSED} where batch > {at.batch:d})
        """)[0][0].as_py()
        seconds = max(0.0, time.time() - at.behind_since) if waiting and at.behind_since else 0.0
        found.append(Lag(target, waiting, seconds, at.sent_spans, at.rejected_spans, at.error))
    return found


def _active(home: Path) -> dict[str, Position]:
    return {target: position for target, position in _read(home).items() if position.active}


def _read(home: Path) -> dict[str, Position]:
    remedy = "Delete it, and every span is forwarded again."
    return read_saved(home / FILE_NAME, _FORMAT, _positions, remedy) or {}


def _positions(saved: Any) -> dict[str, Position]:
    return {
        target: Position(**fields | {"batch": int(fields["batch"])})
        for target, fields in saved["targets"].items()
    }
