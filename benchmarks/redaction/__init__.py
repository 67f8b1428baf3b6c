"""What redaction misses, what it damages and what it costs, beside release 0.1.0."""
