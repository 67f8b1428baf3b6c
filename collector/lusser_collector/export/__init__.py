"""The ways out: files, other tracing systems, and metrics."""
