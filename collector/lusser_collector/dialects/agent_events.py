"""The log events of Claude Code, Codex and Gemini CLI, in the attribute names of Lusser's spans."""

import hashlib
import re
from dataclasses import dataclass, field
from typing import Any, Literal

from lusser.rules import conventions as names
from lusser_collector.common.records import Json
from lusser_collector.dialects.values import boolean, count, first, number, text

_AGENTS = {"claude_code": "claude-code", "codex": "codex", "gemini_cli": "gemini-cli"}
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_HIDDEN = ("<REDACTED>", "[REDACTED]")
_CUT_AT = 512  # characters of each of a Claude Code tool's arguments
# A command's output follows a few lines that say how it ended, or is JSON with `metadata` last.
_EXIT_LINE = re.compile(
    r"(?:(?!Output:).*\n){0,4}?(?:Exit code:|Process exited with code) (-?\d+)\b"
)
_EXIT_FIELD = re.compile(r'"metadata": ?\{"exit_code": ?(-?\d+)[^{}]*\}\}$')


@dataclass
class AgentEvent:
    agent: str
    kind: Literal["prompt", "model", "tool", "answer"]
    attributes: Json
    duration_ms: float | None = None
    error: str | None = None
    session: str | None = None
    turn: str | None = None  # Codex names none
    labels: Json = field(default_factory=dict)


def turn_id(session: str | None, turn: str) -> str:
    """A turn's trace id. A UUID names the same turn in every session that holds a copy of it."""
    if _UUID.fullmatch(turn):
        return turn.replace("-", "")
    return hashlib.sha256(ascii((session, turn)).encode()).hexdigest()[:32]


def exit_error(output: str) -> str | None:
    """Codex reports a command that failed as a successful call, with the exit code in its text."""
    found = _EXIT_LINE.match(output[:500]) or _EXIT_FIELD.search(output[-200:])
    return f"exit code {found[1]}" if found and found[1] != "0" else None


def gemini_tokens(prompt: Any, tool: Any, answer: Any, thoughts: Any) -> tuple[int | None, ...]:
    """Input and output. The prompt includes its cached part, and the other kinds stand apart."""
    pairs = ((count(prompt), count(tool)), (count(answer), count(thoughts)))
    return tuple(None if main is None else main + (more or 0) for main, more in pairs)


def read_event(name: str, attrs: Json) -> AgentEvent | None:
    """`name` has its prefix, as in `codex.user_prompt`. None for an event that adds nothing."""
    prefix, _, kind = name.partition(".")
    if not (agent := _AGENTS.get(prefix)) or not (event := _event(agent, kind, attrs)):
        return None
    event.session = text(first(attrs, "session.id", "conversation.id"))
    event.turn = text(first(attrs, "prompt.id", "prompt_id"))
    event.duration_ms = number(attrs.get("duration_ms"))
    event.labels = {
        names.AGENT: agent,
        names.VERSION: text(attrs.get("app.version")),
        names.CONVERSATION: event.session,
        names.PRINCIPAL: text(first(attrs, "user.id", "user.account_id", "user.email")),
    }
    return event


def _event(agent: str, kind: str, attrs: Json) -> AgentEvent | None:
    match agent, kind:
        case _, "user_prompt":
            # A command such as /clear may call no model, and is then no run.
            operation = None if attrs.get("command_name") else names.INVOKE_AGENT
            given = {names.OPERATION: operation, names.INPUT: _content(attrs, "prompt")}
            return AgentEvent(agent, "prompt", given)
        case "claude-code", "assistant_response":
            return AgentEvent(agent, "answer", {names.OUTPUT: _content(attrs, "response")})
        case "claude-code", "api_request":
            return _claude_model_call(attrs)
        case "codex", "sse_event" if "input_token_count" in attrs:
            kinds = ("input", "output", "cached")
            return _model_call(agent, attrs, *(count(attrs.get(f"{k}_token_count")) for k in kinds))
        case "gemini-cli", "api_response":
            kinds_apart = ("input", "tool", "output", "thoughts")
            read, written = gemini_tokens(*(attrs.get(f"{k}_token_count") for k in kinds_apart))
            cached = count(attrs.get("cached_content_token_count"))
            return _model_call(agent, attrs, read, written, cached)
        case (_, "api_error") | ("codex", "api_request" | "sse_event"):
            return _failed_request(agent, attrs, is_error=kind == "api_error")
        case _, "tool_result" | "tool_call":
            return _tool_call(agent, attrs)
        case _, "tool_decision" if _refusal(attrs):  # A refused call may have no result.
            return _tool_call(agent, attrs)
    return None


def _content(attrs: Json, *keys: str) -> str | None:
    return None if (value := text(first(attrs, *keys))) in _HIDDEN else value


def _model_call(agent: str, attrs: Json, *tokens: int | None) -> AgentEvent:
    kinds = (names.INPUT_TOKENS, names.OUTPUT_TOKENS, names.CACHE_READ_TOKENS)
    given = {
        names.OPERATION: names.CHAT,
        names.MODEL: text(attrs.get("model")),
        names.RESPONSE_ID: text(attrs.get("request_id")),
        names.COST: number(attrs.get("cost_usd")),
        **dict(zip((*kinds, names.CACHE_WRITE_TOKENS), tokens, strict=False)),
    }
    return AgentEvent(agent, "model", given)


def _claude_model_call(attrs: Json) -> AgentEvent:
    kinds = ("input", "output", "cache_read", "cache_creation")
    read, written, *cached = (count(attrs.get(f"{kind}_tokens")) for kind in kinds)
    read = None if read is None else read + sum(filter(None, cached))  # It leaves the cache out.
    return _model_call("claude-code", attrs, read, written, *cached)


def _failed_request(agent: str, attrs: Json, *, is_error: bool) -> AgentEvent | None:
    error = text(first(attrs, "error.message", "error"))
    status = count(first(attrs, "http.response.status_code", "status_code")) or 0
    is_to_model = not (text(attrs.get("endpoint")) or "").endswith("models")
    if not (is_to_model and (is_error or error or status >= 400)):
        return None
    event = _model_call(agent, attrs)
    event.error = error or (f"HTTP {status}" if status else "error")
    return event


def _refusal(attrs: Json) -> str | None:
    if (text(attrs.get("decision")) or "").lower() not in ("reject", "denied", "abort"):
        return None
    by_rule = (text(attrs.get("source")) or "").lower() in ("config", "hook")
    return "permission_denied" if by_rule else "approval_rejected"


def _tool_call(agent: str, attrs: Json) -> AgentEvent:
    arguments = _content(attrs, "tool_input", "tool_parameters", "arguments", "function_args")
    result, call_id = _content(attrs, "output"), text(first(attrs, "tool_use_id", "call_id"))
    may_be_cut = agent == "claude-code" and len(arguments or "") >= _CUT_AT
    given = {
        names.OPERATION: names.EXECUTE_TOOL,
        names.TOOL: text(first(attrs, "tool_name", "function_name")),
        names.CALL_ID: call_id,
        names.ARGUMENTS: arguments,
        names.RESULT: result,
        names.ERROR_TYPE: _refusal(attrs),
        # Calls that were cut to the same text, or whose results differ in size, are no loop.
        names.CALL_FINGERPRINT: call_id if may_be_cut else None,
        names.RESULT_FINGERPRINT: text(attrs.get("tool_result_size_bytes")),
    }
    error = exit_error(result or "")
    if given[names.ERROR_TYPE]:
        error = "The call was not approved."
    elif boolean(attrs.get("success")) is False:
        error = text(first(attrs, "error", "error_type")) or result or "error"
    return AgentEvent(agent, "tool", given, error=error)
