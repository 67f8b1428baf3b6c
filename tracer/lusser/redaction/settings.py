"""The patterns to add and to switch off: from `lusser.configure`, or else `LUSSER_*` variables."""

import os
import re
from collections.abc import Iterable
from functools import cache
from typing import Any

from lusser.errors import LusserError
from lusser.redaction.patterns import PATTERN_NAMES

configured: dict[str, Any] = {}  # the keywords that `lusser.configure` was given


def extra_patterns() -> tuple[re.Pattern[str], ...]:
    chosen: tuple[re.Pattern[str], ...] | None = configured.get("extra_patterns")
    return _parse_extra(os.environ.get("LUSSER_EXTRA_PATTERNS", "")) if chosen is None else chosen


def disabled_patterns() -> frozenset[str]:
    chosen: frozenset[str] | None = configured.get("disabled_patterns")
    if chosen is None:
        return _parse_disabled(os.environ.get("LUSSER_DISABLED_PATTERNS", ""))
    return chosen


@cache
def _parse_extra(text: str) -> tuple[re.Pattern[str], ...]:
    return tuple(compile_pattern(line.strip()) for line in text.splitlines() if line.strip())


@cache
def _parse_disabled(text: str) -> frozenset[str]:
    return check_names(text.lower().replace(",", " ").split())


def compile_pattern(pattern: str | re.Pattern[str]) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise LusserError(
            f"The redaction pattern {pattern!r} is not a regular expression ({error}). "
            "Correct it in extra_patterns or LUSSER_EXTRA_PATTERNS."
        ) from None


def check_names(names: Iterable[str]) -> frozenset[str]:
    chosen = frozenset(names)
    if unknown := chosen.difference(PATTERN_NAMES):
        raise LusserError(
            f"There is no redaction pattern {min(unknown)!r} to switch off. "
            f"Choose from: {', '.join(PATTERN_NAMES)}."
        )
    return chosen
