"""Throttling for queries that repeat, such as a scrape's, so that ingest keeps up."""

_REUSE_FACTOR = 20  # times as long as the answer took


def reuse_seconds(seconds: float, cheap_seconds: float) -> float:
    """How long to reuse a result that took `seconds`, even if new spans arrive."""
    return _REUSE_FACTOR * seconds if seconds > cheap_seconds else 0
