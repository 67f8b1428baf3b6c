"""What can be joined only once every file of an import has been read."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from lusser.rules import conventions as names
from lusser_collector.common.records import Json, Score
from lusser_collector.importers.runs import PART_GAP_NS, ImportedRun, attributes, digest


class _Recorded(NamedTuple):
    trace_id: str
    start_ns: int
    end_ns: float
    part_of: tuple[str, ...]


class Joins:
    """A sub-agent's file is a trace of its own, so its ids do not depend on what is imported too.

    One more span in that trace then names the run that it is part of.
    """

    def __init__(self) -> None:
        self.scores: list[Score] = []  # those that name a span and not its trace
        self._by_trace: dict[str, _Recorded] = {}
        self._by_key: dict[str, list[_Recorded]] = defaultdict(list)

    def __contains__(self, trace_id: str) -> bool:
        return trace_id in self._by_trace

    def add(self, run: ImportedRun, trace_id: str) -> None:
        if not (run.keys or run.part_of):
            return
        start, lasted = run.start_ns or 0, run.duration_ns
        end = math.inf if lasted is None or run.ending == "running" else start + lasted
        recorded = _Recorded(trace_id, start, end, run.part_of)
        if trace_id not in self or not run.part_of:  # A sub-agent may begin with a copy of a turn.
            self._by_trace[trace_id] = recorded
        for key in run.keys:
            self._by_key[key].append(recorded)

    def spans(self) -> Iterator[Json]:
        """As OTLP/JSON."""
        for part in self._by_trace.values():
            whole, seen = part, {part.trace_id}
            while (above := self._parent(whole)) and above.trace_id not in seen:
                whole = above
                seen.add(above.trace_id)
            if whole is not part:
                given = {names.RUN_ID: whole.trace_id, names.DURATION_UNKNOWN: True}
                given[names.START_UNKNOWN] = not part.start_ns
                yield {
                    "traceId": part.trace_id,
                    "spanId": digest(part.trace_id, "part")[:16],
                    "parentSpanId": digest(part.trace_id)[:16],
                    "name": "part of a run",
                    "startTimeUnixNano": part.start_ns or PART_GAP_NS,
                    "endTimeUnixNano": part.start_ns or PART_GAP_NS,
                    "attributes": attributes(given),
                }

    def _parent(self, part: _Recorded) -> _Recorded | None:
        """The run with that key which was under way when the part began, or else the only one."""
        for key in part.part_of:
            others = [one for one in self._by_key.get(key, ()) if one.trace_id != part.trace_id]
            begun = [one for one in others if one.start_ns <= (part.start_ns or math.inf)]
            under_way = [one for one in begun if part.start_ns <= one.end_ns]
            if found := under_way or (begun if len(others) == 1 else None):
                return max(found, key=lambda one: (one.start_ns, one.trace_id))
        return None
