"""Committing spans and verdicts."""
