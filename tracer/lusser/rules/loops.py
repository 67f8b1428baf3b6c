"""The loop rule, which the executor, the collector and the backtest share."""

from collections.abc import Hashable


class Progress:
    """Tells repetition without progress from repetition that learns something.

    A call is a loop when two identical calls have finished, and no new pair of call and
    result has appeared since the earlier of the latest two.
    """

    def __init__(self) -> None:
        self._finished = 0
        self._last_news = 0
        self._seen: set[tuple[Hashable, Hashable]] = set()
        self._latest_two: dict[Hashable, tuple[int, int]] = {}

    def is_loop(self, call: Hashable) -> bool:
        earlier, _ = self._latest_two.get(call, (0, 0))
        return earlier > 0 and self._last_news <= earlier

    def note(self, call: Hashable, result: Hashable) -> None:
        """Count a finished call. An error is a result; loop refusals and waits are not."""
        self._finished += 1
        _, latest = self._latest_two.get(call, (0, 0))
        self._latest_two[call] = (latest, self._finished)
        if (call, result) not in self._seen:
            self._seen.add((call, result))
            self._last_news = self._finished
