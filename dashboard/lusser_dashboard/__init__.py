"""Lusser's dashboard. It draws what `History` answers, and computes no figure of its own."""
