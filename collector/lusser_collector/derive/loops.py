"""Finds loops among recorded steps."""

import heapq
from collections import defaultdict
from collections.abc import Hashable

from lusser.rules.loops import Progress


class Repetition:
    """The executor's loop rule, applied after the fact to steps in the order that they began."""

    def __init__(self) -> None:
        self._progress = Progress()
        self._in_flight: list[tuple[int, int, Hashable, Hashable]] = []
        self._ended = 0
        self.times: dict[Hashable, int] = defaultdict(int)

    def begin(self, call: Hashable, at_ns: float) -> bool:
        """Whether the call is a loop, given those that had finished by then."""
        while self._in_flight and self._in_flight[0][0] <= at_ns:
            self._progress.note(*heapq.heappop(self._in_flight)[2:])
        self.times[call] += 1
        return self._progress.is_loop(call)

    def end(self, call: Hashable, result: Hashable, at_ns: int) -> None:
        self._ended += 1
        heapq.heappush(self._in_flight, (at_ns, self._ended, call, result))
