"""What a score may be, and the attributes of the span that carries it."""

from contextlib import suppress
from typing import Any

from lusser.errors import UsageError
from lusser.rules import conventions as names

Value = float | bool | str

MAX_NAME = 200  # characters, of a label too
MAX_COMMENT = 8000  # a longer comment is cut
MAX_STEP = 2**31 - 1
_MAX_NUMBER = 1e15  # so that no sum of squares overflows


def checked_name(name: Any) -> str:
    if not (isinstance(name, str) and 0 < len(name.strip()) <= MAX_NAME and name.isprintable()):
        raise UsageError(
            f"{name!r:.40} cannot name a score. Give one line of 1 to {MAX_NAME} characters."
        )
    return name.strip()


def checked_value(value: Any) -> Value:
    """A plain float, boolean or label. NumPy's types and `Decimal` are converted."""
    with suppress(AttributeError, TypeError, ValueError):
        value = value.item()
    if isinstance(value, bool):
        return value
    if isinstance(value, str):
        if 0 < len(value.strip()) <= MAX_NAME:
            return value.strip()
    elif hasattr(value, "__float__"):
        with suppress(OverflowError, TypeError, ValueError):
            if abs(float(value)) <= _MAX_NUMBER:
                return float(value)
    raise UsageError(
        f"{value!r:.40} is not a score. Give a number within ±{_MAX_NUMBER:g}, true or false, "
        f"or a label of 1 to {MAX_NAME} characters."
    )


def checked_step(step: Any) -> int | None:
    if step is None or (type(step) is int and 1 <= step <= MAX_STEP):
        return step
    raise UsageError(f"A score's step is {step!r:.40}. Give a step's number, from 1.")


def score_attributes(
    name: str,
    value: Value | None,
    *,
    label: str | None = None,
    comment: str | None = None,
    step: int | None = None,
    span_id: str | None = None,
    source: str = "program",
    scored_by: str | None = None,
    error: str | None = None,
) -> dict[str, Any]:
    """For a span named `conventions.SCORE`. `label` goes with a number; `span_id` names a step."""
    if isinstance(value, str):
        value, label = None, value
    given = {
        names.SCORE_NAME: name,
        names.SCORE_VALUE: value,
        names.SCORE_LABEL: label,
        names.SCORE_COMMENT: comment,
        names.SCORE_STEP: step,
        names.SCORE_SPAN: span_id,
        names.SCORE_SOURCE: source,
        names.SCORE_BY: scored_by,
        names.ERROR_TYPE: error,
    }
    return {key: each for key, each in given.items() if each is not None}
