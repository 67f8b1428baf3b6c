"""The traces and runs that have had spans or verdicts since they were last derived.

A statement costs DuckDB milliseconds however few rows it has, and a run's spans arrive among those
of many others. So runs are derived many at a time: before a query is answered, and otherwise when
enough have ended. A trace has probably ended when its root span has come, or when it has been
quiet longest.
"""

from collections import OrderedDict
from collections.abc import Iterable, Mapping
from typing import NamedTuple


class _Entry(NamedTuple):
    first: int  # the earliest batch that is not derived
    last: int
    spans: int


class Pending:
    """Kept in memory. After a crash it is rebuilt from the batches past `derived_through`."""

    def __init__(self) -> None:
        self._entries: OrderedDict[str, _Entry] = OrderedDict()  # by the id of a trace or run
        self.spans = 0
        self._ended: dict[str, int] = {}  # their new spans, for the traces whose root has come
        self.ended_spans = 0

    def add(self, spans: Mapping[str, int], first: int, last: int) -> None:
        """`spans` has the number of new spans under each id."""
        for key, count in spans.items():
            since, _, before = self._entries.pop(key, (first, 0, 0))
            self._entries[key] = _Entry(min(since, first), last, before + (count or 1))
            self.spans += count or 1

    def note_ended(self, traces: Iterable[str]) -> None:
        for trace in traces:
            if trace not in self._ended:
                self._ended[trace] = self._entries[trace].spans
                self.ended_spans += self._ended[trace]

    def remove(self, keys: Iterable[str], through: int) -> None:
        """Record that these keys are derived up to batch `through`."""
        for key in keys:
            self.ended_spans -= self._ended.pop(key, 0)
            if (entry := self._entries.get(key)) and entry.last <= through:
                self.spans -= self._entries.pop(key).spans
            elif entry:
                self._entries[key] = entry._replace(first=through + 1)

    def quietest(self, through: int, spans: int) -> list[str]:
        """The keys pending since batch `through` or earlier, up to about `spans` new spans."""
        keys = []
        for key, entry in self._entries.items():
            if entry.first <= through:
                keys.append(key)
                if (spans := spans - entry.spans) <= 0:
                    break
        return keys

    def ended(self) -> list[str]:
        return list(self._ended)

    def oldest_batch(self) -> int | None:
        return min((entry.first for entry in self._entries.values()), default=None)
