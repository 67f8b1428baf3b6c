"""The rules and names that the tracer and the collector share, so that the two always agree."""
