"""Claude Code's spans."""

from lusser.rules import conventions
from lusser_collector.common.records import Span
from lusser_collector.dialects import genai
from lusser_collector.dialects.failures import Fault, read_fault, unmarked_fault
from lusser_collector.dialects.meaning import Invocation, Meaning, ModelCall, Phase, ToolCall
from lusser_collector.dialects.messages import Message
from lusser_collector.dialects.values import count, first, text

_PREFIX = "claude_code."
_ARGUMENTS = ("file_path", "full_command", "subagent_type", "skill_name")


def describe(span: Span) -> Meaning | None:
    if not span.name.startswith(_PREFIX):
        return None
    match span.name.removeprefix(_PREFIX):
        case "interaction":
            return Invocation("claude-code", read_fault(span), _prompt)
        case "llm_request":
            return _model_call(span)
        case "tool":
            return _tool_call(span)
        case "tool.execution":
            return Phase(_fault(span), fails_call=True)
        case "tool.blocked_on_user":
            return Phase(_refusal(span), fails_call=True)
    return None


def _fault(span: Span) -> Fault | None:
    marked = read_fault(span)
    return marked if marked and marked.message else unmarked_fault(span, None) or marked


def _refusal(span: Span) -> Fault | None:
    if span.attributes.get("decision") != "reject":
        return None
    by_rule = span.attributes.get("source") in ("config", "hook")
    kind = "permission_denied" if by_rule else "approval_rejected"
    return Fault(kind, "The call was not approved.")


def _prompt(span: Span) -> list[Message]:
    prompt = text(span.attributes.get("user_prompt"))
    return [Message("user", prompt)] if prompt and prompt != "<REDACTED>" else []


def _model_call(span: Span) -> ModelCall:
    attrs, call = span.attributes, genai.model_call(span)
    call.model = call.model or text(attrs.get("model"))
    call.response_id = call.response_id or text(attrs.get("request_id"))
    call.finish_reason = call.finish_reason or genai.finish_reason(attrs.get("stop_reason"))
    call.fault = _fault(span)
    if "input_tokens" in attrs:
        call.input_tokens, call.output_tokens, call.cache_read_tokens, call.cache_write_tokens = (
            count(attrs.get(f"{kind}_tokens"))
            for kind in ("input", "output", "cache_read", "cache_creation")
        )
        call.add_cache_to_input()
    return call


def _tool_call(span: Span) -> ToolCall:
    attrs, call = span.attributes, genai.tool_call(span)
    call.tool = text(first(attrs, "tool_name", conventions.TOOL)) or span.name
    call.call_id = call.call_id or text(attrs.get("tool_use_id"))
    named = {name: attrs[name] for name in _ARGUMENTS if name in attrs}
    call.arguments = call.arguments or attrs.get("tool_input")
    if call.arguments is None:
        call.arguments, call.is_partial = named or None, "full_command" not in named
    for event in span.events or ():
        if event["name"] == "tool.output":
            call.result = text(first(event["attributes"], "output", "content", "diff"))
    return call
