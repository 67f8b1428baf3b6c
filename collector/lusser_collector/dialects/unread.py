"""Tells by its names alone that a span which no dialect reads may be a call."""

import re
from functools import lru_cache

from lusser.rules import conventions
from lusser_collector.common.records import Span
from lusser_collector.dialects import openinference
from lusser_collector.dialects.meaning import ModelCall, ToolCall
from lusser_collector.dialects.values import count

_TOKENS = re.compile(
    r"(?:input|output|prompt|completion)[._]?tokens?(?:[._]?count)?$"
    r"|tokens?(?:[._]?count)?[._](?:input|output|prompt|completion|in|out)$",
    re.I,
)
_TOOL_KEY = re.compile(r"(?:^|\.)tool[._]?(?:name|(?:call|use)[._]?(?:id|name))$|^tool$", re.I)
_KIND_KEY = re.compile(
    r"(?:span|observation|run|operation)[._]?(?:kind|type)$|operation\.name$", re.I
)
_TOOL_KIND = re.compile(r"(?:(?:execute|call|run|invoke)[._ ])?tool(?:[._ ]?(?:call|use))?", re.I)
_MODEL_KIND = re.compile(
    r"(?:call[._ ])?llm(?:[._ ]?(?:call|request))?|generation|chat[._ ]?(?:model|completions?)"
    r"|model[._ ](?:call|request)",
    re.I,
)
_NAME_ENDS = re.compile(r"[ :/(\[]")
_NOT_CHAT = re.compile(r"embed|rerank", re.I)  # These count tokens too.


def resembles(span: Span) -> type[ToolCall | ModelCall] | None:
    attrs = span.attributes
    if attrs.get(openinference.KIND) not in (None, "UNKNOWN") or "mcp.method.name" in attrs:
        return None
    kinds = [
        value[:60].strip('"')
        for key, value in attrs.items()
        if type(value) is str and _is_kind(key)
    ]
    others = (str(attrs.get("llm.request.type")), str(attrs.get("ai.operationId")))
    if any(map(_NOT_CHAT.search, (span.name, *kinds, *others))):
        return None
    if conventions.OPERATION not in attrs:
        kinds.append(_NAME_ENDS.split(span.name[:60], maxsplit=1)[0])
    if any(map(_TOOL_KIND.fullmatch, kinds)) or any(map(_names_tool, attrs)):
        return ToolCall
    return ModelCall if any(map(_MODEL_KIND.fullmatch, kinds)) or token_key(span) else None


def token_key(span: Span) -> str | None:
    """The name of an attribute that seems to count a request's tokens."""
    attrs = span.attributes
    return next((key for key in attrs if _counts_tokens(key) and count(attrs[key])), None)


@lru_cache(maxsize=4096)
def _is_kind(key: str) -> bool:
    return bool(_KIND_KEY.search(key[-60:]))


@lru_cache(maxsize=4096)
def _names_tool(key: str) -> bool:
    return bool(_TOOL_KEY.search(key[-60:])) and not any(map(str.isdigit, key.split(".")))


@lru_cache(maxsize=4096)
def _counts_tokens(key: str) -> bool:
    return bool(_TOKENS.search(key[-60:])) and "max" not in key.lower()
