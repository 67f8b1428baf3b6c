"""The executor's clock, in one place so that `lusser.testing` can replace it."""

import time

now_ns = time.time_ns
monotonic = time.monotonic


def now() -> float:
    return now_ns() / 1e9


def pause(seconds: float) -> float:
    """How long to really sleep so that `seconds` pass on this clock."""
    return seconds
