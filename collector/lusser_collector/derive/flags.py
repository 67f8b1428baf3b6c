"""The rules that mark a step as worth a look. None of them depends on a verdict."""

import heapq
import re
from collections import Counter
from collections.abc import Hashable
from functools import lru_cache

from lusser.progress import Progress

FLAGS = ("low_confidence", "failed_step", "loop", "wrong_tool")

_LOOK_UPS = frozenset(
    "get list search find look lookup read fetch check query view show describe retrieve "
    "calculate calc count think browse inspect status grep ls".split()
)
_CHANGES = frozenset("set create update delete remove write send cancel add book in out".split())
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


@lru_cache(maxsize=1024)
def looks_read_only(tool: str) -> bool:
    """For a tool that does not say: `get_order` and `orders.search` look up, `check_in` acts."""
    words = [word.lower() for word in _WORD.findall(tool)]
    return not _LOOK_UPS.isdisjoint(words) and _CHANGES.isdisjoint(words)


class Repetition:
    """The executor's loop rule, applied after the fact to steps in the order that they began."""

    def __init__(self) -> None:
        self._progress = Progress()
        self._in_flight: list[tuple[int, int, Hashable, Hashable]] = []
        self._ended = 0
        self.times: Counter[Hashable] = Counter()

    def begin(self, call: Hashable, at_ns: float) -> bool:
        """Whether the call is a loop, given those that had finished by then."""
        while self._in_flight and self._in_flight[0][0] <= at_ns:
            self._progress.note(*heapq.heappop(self._in_flight)[2:])
        self.times[call] += 1
        return self._progress.is_loop(call)

    def end(self, call: Hashable, result: Hashable, at_ns: int) -> None:
        self._ended += 1
        heapq.heappush(self._in_flight, (at_ns, self._ended, call, result))
