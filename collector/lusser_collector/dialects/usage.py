"""The token counts that stand beside a saved message, under any provider's names."""

from typing import Any

from lusser.rules.usage import TokenCounts, read_usage
from lusser_collector.common.records import Json
from lusser_collector.dialects.values import count, dig, first, parsed

_HOLDERS = ("usage", "usage_metadata", "usageMetadata", "token_usage", "tokenUsage", "totalUsage")
_OWN_NAMES = {
    # Gemini
    "prompttokencount": "prompt_tokens",
    "candidatestokencount": "output_tokens",
    "cachedcontenttokencount": "cache_read_tokens",
    # Bedrock, whose input leaves out the cached tokens, as Anthropic's does
    "cachereadinputtokens": "cache_read_input_tokens",
    "cachewriteinputtokens": "cache_creation_input_tokens",
    # The Vercel AI SDK
    "inputtokens": "input_tokens",
    "outputtokens": "output_tokens",
    "prompttokens": "prompt_tokens",
    "completiontokens": "completion_tokens",
    "cachedinputtokens": "cache_read_tokens",
    "cachereadtokens": "cache_read_tokens",
    "cachewritetokens": "cache_write_tokens",
    "thoughtstokencount": "thoughts",
}


def usage_in(fields: Json) -> Any:
    for holder in (fields, fields.get("response_metadata"), fields.get("metadata")):
        if isinstance(holder, dict) and (usage := first(holder, *_HOLDERS)):
            return usage
    return None


def token_counts(usage: Any) -> TokenCounts:
    """The usage and its numbers may be text."""
    usage = parsed(usage)
    if not isinstance(usage, dict):
        return read_usage(None)
    details = dig(usage, "inputTokenDetails")
    counts = _as_numbers(usage | details if isinstance(details, dict) else usage)
    if counts.get("thoughts"):  # Gemini bills these as output, and counts them apart.
        counts["output_tokens"] = (counts.get("output_tokens") or 0) + counts["thoughts"]
    return read_usage(counts)


def _as_numbers(usage: Json) -> Json:
    return {
        _OWN_NAMES.get(name.lower().replace("_", ""), name): (
            _as_numbers(value)
            if isinstance(value, dict) and "thought" not in name
            else count(value)
        )
        for name, value in usage.items()
        if value is not None
    }
