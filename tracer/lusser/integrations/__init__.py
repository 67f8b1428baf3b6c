"""Lusser in other frameworks. Each module needs its framework, and has an extra of its name."""
