"""Bytes to spans and back: OTLP, and the other shapes that export writes and import reads."""
