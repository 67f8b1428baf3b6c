"""The executor's clock, in one place so that `lusser.testing` can replace it."""

import time

# Before Python 3.13, time.time and time.monotonic advance only every 16 ms on Windows. Quick steps
# would take no time, and share one start.
monotonic = time.perf_counter


class _WallClock:
    """The system's time, with `perf_counter` to fill in between its ticks."""

    def __init__(self) -> None:
        self._slack = round(2 * time.get_clock_info("time").resolution * 1e9)
        self._offset = time.time_ns() - time.perf_counter_ns()

    def now_ns(self) -> int:
        wall, counter = time.time_ns(), time.perf_counter_ns()
        now = min(max(counter + self._offset, wall), wall + self._slack)
        self._offset = now - counter
        return now


now_ns = _WallClock().now_ns


def now() -> float:
    return now_ns() / 1e9


def pause(seconds: float) -> float:
    """How long to really sleep so that `seconds` pass on this clock."""
    return seconds
