"""Keeping the derived tables current: what to derive, and when."""
