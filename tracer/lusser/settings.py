"""What may be recorded: set in code with `configure`, or else by `LUSSER_*` variables."""

import logging
import os
import re
from collections.abc import Iterable
from functools import cache
from types import EllipsisType
from typing import Any

from lusser.errors import LusserError
from lusser.redaction.settings import check_names, compile_pattern, configured

DEFAULT_MAX_CONTENT_BYTES = 2**20
_SMALLEST_CONTENT_LIMIT = 512  # A message that is cut needs room for its role and its marks.

_log = logging.getLogger("lusser")


def configure(
    *,
    record_content: bool | EllipsisType | None = ...,
    max_content_bytes: int | EllipsisType | None = ...,
    extra_patterns: Iterable[str | re.Pattern[str]] | EllipsisType | None = ...,
    disabled_patterns: Iterable[str] | EllipsisType | None = ...,
) -> None:
    """Choose what this process records. These settings outrank the `LUSSER_*` variables.

    A keyword that is left out keeps its value; `None` hands it back to its variable. A run keeps
    the settings that it began with.

    Args:
        record_content: Whether spans hold arguments, results, messages, inputs and outputs.
        max_content_bytes: The most that a span keeps of one result, input, answer or conversation,
            in bytes of UTF-8. The default is 1 MiB, and the least is 512. JSON that is cut stays
            valid.
        extra_patterns: Regular expressions to redact, besides the built-in ones. If one has a group
            named `secret`, only that group is redacted. A pattern of your own makes JSON with
            escapes much slower to redact. A bad expression is an error.
        disabled_patterns: Names of built-in patterns to switch off, such as `"email"`. An unknown
            name is an error.
    """
    changes: dict[str, Any] = {}
    if record_content is not ...:
        if not isinstance(record_content, bool | None):
            raise TypeError(f"record_content must be True, False or None, not {record_content!r}.")
        changes["record_content"] = record_content
    if max_content_bytes is not ...:
        if max_content_bytes is not None and not _is_content_limit(max_content_bytes):
            raise LusserError(
                f"max_content_bytes is {max_content_bytes!r}. Give a whole number of at least "
                f"{_SMALLEST_CONTENT_LIMIT}, or set record_content=False to record no content."
            )
        changes["max_content_bytes"] = max_content_bytes
    if extra_patterns is not ...:
        changes["extra_patterns"] = (
            None if extra_patterns is None else tuple(map(compile_pattern, _many(extra_patterns)))
        )
    if disabled_patterns is not ...:
        changes["disabled_patterns"] = (
            None if disabled_patterns is None else check_names(_many(disabled_patterns))
        )
    configured.update(changes)


def records_content() -> bool:
    """Whether spans hold arguments, results, inputs and outputs."""
    chosen: bool | None = configured.get("record_content")
    return _parse_switch(os.environ.get("LUSSER_RECORD_CONTENT", "")) if chosen is None else chosen


def max_content_bytes() -> int:
    chosen: int | None = configured.get("max_content_bytes")
    return chosen or _parse_content_limit(os.environ.get("LUSSER_MAX_CONTENT_BYTES", "").strip())


def _many(items: Iterable[Any]) -> Iterable[Any]:
    return [items] if isinstance(items, str | re.Pattern) else items


@cache
def _parse_switch(text: str) -> bool:
    word = text.strip().lower()
    if word in ("", "1", "true", "yes", "on"):
        return True
    if word not in ("0", "false", "no", "off"):
        _log.warning("LUSSER_RECORD_CONTENT=%r is taken as false. Set it to true or false.", text)
    return False


def _is_content_limit(size: object) -> bool:
    return isinstance(size, int) and size >= _SMALLEST_CONTENT_LIMIT


@cache
def _parse_content_limit(text: str) -> int:
    if text.isdecimal() and _is_content_limit(int(text)):
        return int(text)
    if text:
        _log.warning(
            "LUSSER_MAX_CONTENT_BYTES=%r is not a whole number of at least %d. Using %d.",
            *(text, _SMALLEST_CONTENT_LIMIT, DEFAULT_MAX_CONTENT_BYTES),
        )
    return DEFAULT_MAX_CONTENT_BYTES
