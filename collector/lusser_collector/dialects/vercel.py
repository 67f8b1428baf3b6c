"""The Vercel AI SDK up to version 6. Version 7 follows the GenAI conventions."""

import re

from lusser.rules import conventions
from lusser_collector.common.records import Span
from lusser_collector.dialects import genai
from lusser_collector.dialects.failures import read_fault
from lusser_collector.dialects.meaning import Invocation, Meaning, ModelCall, Phase, ToolCall
from lusser_collector.dialects.messages import Message, read_messages
from lusser_collector.dialects.parts import requests_of
from lusser_collector.dialects.values import count, dig, first, listed, text

_CACHE_APART = re.compile("anthropic|bedrock")
_VERSION = re.compile(r"(?<![\w-])ai/(\d{1,3})\.")
_CACHE_WRITES = (
    ("anthropic", "cacheCreationInputTokens"),
    ("bedrock", "usage", "cacheWriteInputTokens"),
)


def describe(span: Span) -> Meaning | None:
    attrs = span.attributes
    if (operation := attrs.get("ai.operationId")) is None:
        return None
    if operation == "ai.toolCall":
        return ToolCall(
            text(attrs.get("ai.toolCall.name")) or span.name,
            text(attrs.get("ai.toolCall.id")),
            first(attrs, "ai.toolCall.args", "ai.toolCall.input"),
            text(first(attrs, "ai.toolCall.result", "ai.toolCall.output")),
            read_fault(span),
        )
    if str(operation).endswith((".doGenerate", ".doStream")):
        return _model_call(span)
    if str(operation).startswith(("ai.generate", "ai.stream")):
        agent = text(attrs.get("ai.telemetry.functionId"))
        return Invocation(agent, read_fault(span), _prompt, _response)
    return Phase(read_fault(span))


def _model_call(span: Span) -> ModelCall:
    attrs, call = span.attributes, genai.model_call(span)
    call.model = call.model or text(first(attrs, "ai.response.model", "ai.model.id"))
    call.provider = call.provider and call.provider.partition(".")[0]
    if call.input_tokens is None:
        call.input_tokens = count(first(attrs, "ai.usage.inputTokens", "ai.usage.promptTokens"))
    if call.output_tokens is None:
        tokens = first(attrs, "ai.usage.outputTokens", "ai.usage.completionTokens")
        call.output_tokens = count(tokens)
    call.cache_read_tokens = count(attrs.get("ai.usage.cachedInputTokens"))
    call.cache_write_tokens = count(attrs.get("ai.usage.inputTokenDetails.cacheWriteTokens"))
    if _counts_cache_apart(span):
        written = (dig(attrs, "ai.response.providerMetadata", *path) for path in _CACHE_WRITES)
        call.cache_write_tokens = count(next(filter(None, written), None))
        call.add_cache_to_input()
    call.input_messages = lambda span: read_messages(span.attributes.get("ai.prompt.messages"))
    call.output_messages = _response
    call.tools = lambda span: listed(span.attributes.get("ai.prompt.tools"))
    return call


def _counts_cache_apart(span: Span) -> bool:
    """Before version 6, the providers for Anthropic and Bedrock left the cache out of the input."""
    attrs = span.attributes
    if not _CACHE_APART.search(str(first(attrs, "ai.model.provider", "gen_ai.system"))):
        return False
    if version := _VERSION.search(str(attrs.get("ai.request.headers.user-agent"))):
        return int(version[1]) < 6
    if any(key.startswith("ai.usage.inputTokenDetails.") for key in attrs):
        return False
    fresh = dig(attrs, "ai.response.providerMetadata", "anthropic", "usage", "input_tokens")
    return fresh is None or count(fresh) == count(attrs.get(conventions.INPUT_TOKENS))


def _prompt(span: Span) -> list[Message]:
    prompt = span.attributes.get("ai.prompt")
    return read_messages(dig(prompt, "messages") or dig(prompt, "prompt"))


def _response(span: Span) -> list[Message]:
    body = text(first(span.attributes, "ai.response.text", "ai.response.object"))
    requests = requests_of(span.attributes.get("ai.response.toolCalls"))
    return [Message("assistant", body or "", requests)] if body or requests else []
