"""What went wrong in a span, and which of Lusser's failure kinds that is."""

import re
from dataclasses import dataclass

from lusser.rules import conventions
from lusser.rules.failure_kinds import FAILURE_KINDS
from lusser_collector.common.records import STATUS_ERROR, Span
from lusser_collector.dialects.results import reported_error, stated_error, stated_failure
from lusser_collector.dialects.values import text

MAX_ERROR = 2000

_UNKNOWN_TOOL = re.compile(
    r"NoSuchTool|ToolNotFound|unknown tool|unavailable tool|is not a valid tool"
    r"|\btool:? \S+ not found|\btool not found",
    re.I,
)
_NAMED_TOOL = re.compile(r"(?:unknown tool(?: name)?|'tool_name'):? '?([\w.-]*\w)", re.I)
_INVALID = re.compile(
    r"ValidationError|InvalidToolInput|InvalidToolArguments|AgentToolCallError|^-32602"
    r"|validation failed for input|invalid input for tool|invalid json input for tool"
    r"|Error invoking tool .{1,200} with kwargs|\d validation errors? for",
    re.I,
)
_VALIDATED_MODEL = re.compile(r"validation errors? for (\w+)")
_ARGUMENT = re.compile(  # as pydantic, zod and smolagents name one
    r'^(\w+)[\w.]*\n  \w|"(?:path|loc)":\s*\[\s*"(\w+)"|^Argument (\w+) ', re.M
)
_TIMEOUT = re.compile(r"timeout|timed out|deadline.?exceeded|ETIMEDOUT", re.I)
_DENIED = re.compile(r"Permission(Error|Denied)")
# Attributes with which instrumentors say that a call failed, and what a result would call them.
_FAILURE_ATTRIBUTES = {
    prefix + name: name.replace(".", "_")
    for prefix in ("", "tool.", "gen_ai.tool.", "gen_ai.tool.call.", "mcp.tool.")
    for name in ("success", "status", "is_error", "isError", "error", "error.message")
}
_PAUSES = ("GraphInterrupt", "NodeInterrupt", "ApprovalRequired")
_CANCELLATIONS = (
    "CancelledError",
    "RunCancelled",
    "AbortError",
    "KeyboardInterrupt",
    "GeneratorExit",
)


@dataclass(slots=True)
class Fault:
    type: str | None
    message: str | None

    @property
    def is_pause(self) -> bool:
        """Some frameworks raise an exception to pause for an approval."""
        return (self.type or "").endswith(_PAUSES)

    @property
    def is_cancellation(self) -> bool:
        return (self.type or "").endswith(_CANCELLATIONS)

    def __str__(self) -> str:
        name = (self.type or "").rpartition(".")[2]
        if not self.message:
            return name or "error"
        named = not name or self.type in FAILURE_KINDS or name in self.message[:80]
        return (self.message if named else f"{name}: {self.message}")[:MAX_ERROR]

    def kind(self, tool: str) -> str:
        if self.type in FAILURE_KINDS:
            return self.type
        if self.is_cancellation:  # The tool itself did not fail; a parallel call may have.
            return "outcome_unknown"
        error = f"{self.type or ''} {(self.message or '')[:400]}"
        if _UNKNOWN_TOOL.search(error):
            return "unknown_tool"
        if _INVALID.search(error) and _validates(error, tool):
            return "invalid_arguments"
        # Only the start of a message counts, since an argument may be named `timeout`.
        if _TIMEOUT.search(self.type or error[:40]) or "timed out" in error:
            return "timeout"
        return "permission_denied" if _DENIED.search(self.type or "") else "tool_error"

    def tool(self) -> str | None:
        """The tool that an unknown-tool error names."""
        found = _NAMED_TOOL.search((self.message or "")[:400])
        return found[1] if found else None

    def arguments(self) -> list[str] | None:
        """The arguments that a validation error names."""
        found = _ARGUMENT.findall((self.message or "")[:MAX_ERROR])
        return list(dict.fromkeys("".join(spellings) for spellings in found)) or None


def _validates(error: str, tool: str) -> bool:
    """Whether a validation error is about the tool's arguments, and not some data inside it."""
    found = _VALIDATED_MODEL.search(error)
    model = found[1].lower().replace("_", "") if found else "input"
    return any(word in model for word in (tool.lower().replace("_", ""), "input", "arg", "param"))


def read_fault(span: Span) -> Fault | None:
    error_type = span.attributes.get(conventions.ERROR_TYPE)
    if span.status_code != STATUS_ERROR and not error_type:
        paused = read_exception(span) if span.events else None
        return paused if paused and paused.is_pause else None
    raised = read_exception(span) or Fault(None, None)
    # The exception event comes first: Lusser's status holds only what the model was told.
    message = raised.message or (span.status_message or "").partition("Traceback (most")[0]
    if isinstance(error_type, str) and error_type in FAILURE_KINDS:
        return Fault(error_type, str(raised) if raised.type else message or None)
    return Fault(raised.type or text(error_type), message or None)


def read_exception(span: Span) -> Fault | None:
    for event in reversed(span.events or ()):
        if event["name"] == "exception":
            attrs = event["attributes"]
            return Fault(text(attrs.get("exception.type")), text(attrs.get("exception.message")))
    return None


def unmarked_fault(span: Span, result: str | None) -> Fault | None:
    """The failure of a tool call whose span has no error status."""
    attrs = span.attributes
    if not _FAILURE_ATTRIBUTES.keys().isdisjoint(attrs):
        fields = {name: attrs[key] for key, name in _FAILURE_ATTRIBUTES.items() if key in attrs}
        if (failed := stated_failure(fields)) is not None:
            return Fault(None, stated_error(fields) or result) if failed else None
    if result is None:
        return read_exception(span)
    return fault_in_result(result)


def fault_in_result(result: str) -> Fault | None:
    error = reported_error(result)
    return None if error is None else Fault(None, error)


def fault_in(result: str) -> Fault | None:
    """For a call that has no span, and so was probably refused. Frameworks word that freely."""
    start = result[:200]
    is_refusal = _UNKNOWN_TOOL.search(start) or _INVALID.search(start)
    return fault_in_result(result) or (Fault(None, result) if is_refusal else None)
