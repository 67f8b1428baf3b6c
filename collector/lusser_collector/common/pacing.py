"""What asks the same question over and over must leave the store time for ingest."""

_REUSE_FACTOR = 20  # times as long as the answer took


def reuse_seconds(seconds: float, cheap_seconds: float) -> float:
    """How long an answer that took `seconds` stands, whatever is stored meanwhile."""
    return _REUSE_FACTOR * seconds if seconds > cheap_seconds else 0
