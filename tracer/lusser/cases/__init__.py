"""Saved runs as test cases: the file, and the tools' answers from it. See `lusser.trials`."""
