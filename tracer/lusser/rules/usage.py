"""Reads the token counts of one model call, from any provider's or framework's usage."""

from collections.abc import Mapping
from typing import Any, TypedDict


class TokenCounts(TypedDict):
    """Input includes both kinds of cached tokens, and cache writes include the one-hour ones."""

    input_tokens: int | None
    output_tokens: int | None
    cache_read_tokens: int | None
    cache_write_tokens: int | None
    cache_write_1h_tokens: int | None


# Where OpenAI's chat completions, its Responses API and LangChain keep the cached counts.
_DETAILS = ("prompt_tokens_details", "input_tokens_details", "input_token_details")
_TIERS = ("", "priority_", "flex_")  # LangChain puts OpenAI's service tier before a count's name


def read_usage(usage: Any) -> TokenCounts:
    """`usage` is a mapping or an object. A count that it does not give is None."""
    details = next(filter(None, (_get(usage, name) for name in _DETAILS)), None)
    by_lifetime = _get(usage, "cache_creation") or details
    short, long = (_count(by_lifetime, f"ephemeral_{it}_input_tokens") for it in ("5m", "1h"))
    read_apart = _count(usage, "cache_read_input_tokens")
    written_apart = _count(usage, "cache_creation_input_tokens")

    total = _count(usage, "prompt_tokens")
    if total is None and (total := _count(usage, "input_tokens")) is not None:
        total += (read_apart or 0) + (written_apart or 0)  # Anthropic leaves these out
    output = _count(usage, "completion_tokens", "output_tokens")
    if total == 0:  # Frameworks say 0 where the API said nothing, and no request is empty.
        total, output = None, output or None
    read = _count(details, "cached_tokens", *(f"{tier}cache_read" for tier in _TIERS))
    written = _count(details, "cache_write_tokens", *(f"{tier}cache_creation" for tier in _TIERS))
    written = written_apart or written or _count(usage, "cache_write_tokens")
    return {
        "input_tokens": total,
        "output_tokens": output,
        "cache_read_tokens": read_apart or read or _count(usage, "cache_read_tokens") or None,
        # LangChain gives 0 for the sum when it has the counts by lifetime.
        "cache_write_tokens": max(written or 0, (short or 0) + (long or 0)) or None,
        "cache_write_1h_tokens": long or _count(usage, "cache_write_1h_tokens") or None,
    }


def _get(holder: Any, name: str) -> Any:
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)


def _count(holder: Any, *names: str) -> int | None:
    for name in names:
        count = _get(holder, name)
        if type(count) in (int, float) and 0 <= count < 2**53:
            return int(count)
    return None
