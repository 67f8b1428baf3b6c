"""Risk: from digests of runs and their verdicts to probabilities and reasons. It reads no table."""
