"""Errors that are meant for a person."""

import math
from numbers import Real
from typing import Any


class LusserError(Exception):
    """Its message is one line that names the cause and the next step."""


class UsageError(LusserError, ValueError):
    """A mistake in the program that uses Lusser, as opposed to one that a model made."""


def checked_number(name: str, value: Any, *, most: float = math.inf) -> float | None:
    """`value` as a float, if it is None or a finite number from 0 to `most`."""
    if value is None:
        return None
    is_number = type(value) is float or (isinstance(value, Real) and not isinstance(value, bool))
    if is_number and 0 <= value <= most and value != math.inf:
        return float(value)
    span = "of 0 or more" if most == math.inf else f"from 0 to {most:g}"
    raise UsageError(f"{name} is {value!r:.40}. Give a number {span}, or None.")
