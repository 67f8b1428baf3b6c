"""What the client is told of a tool call: the server's own response wherever there is one."""

import mcp_types as types

from lusser.integrations.mcp_proxy.connection import Message, part
from lusser.steps import Step

_REPLAYED = "This call was already made, and nothing was done again. The above was its result."
_PENDING = (
    "This call waits for a person's approval, and has not run. Tell the user that request {} "
    "waits in Lusser. Once they have decided, make the same call again, with the same arguments."
)


def error(code: int, message: str) -> Message:
    return {"error": {"code": code, "message": message}}


def refusal(params: Message, text: str) -> Message:
    """An error result, which the model reads. A request for a task can only get an error."""
    if params.get("task") is not None:
        return error(types.INVALID_REQUEST, text)
    return _result(params, {"content": [_text(text)], "isError": True})


def pending(params: Message, approval_id: str) -> Message:
    return refusal(params, _PENDING.format(approval_id))


def of_step(params: Message, step: Step, response: Message | None, has_schema: bool) -> Message:
    """`response` is the server's, to the last attempt. `has_schema` is about the tool's output."""
    if step.replayed or step.fallback:
        return _kept_result(params, step, has_schema)
    if response and (step.ok or step.failure == "tool_error"):
        return response
    text = step.observation
    if step.approval_id and (step.status == "waiting" or step.failure == "outcome_unknown"):
        text += f"\nThe request in Lusser is {step.approval_id}."
    if response and isinstance(part(response, "result").get("content"), list):
        return _result(params, _with_note(response["result"], text))
    said = part(response, "error").get("message")
    return refusal(params, f"{said}\n{text}" if said else text)


def _kept_result(params: Message, step: Step, has_schema: bool) -> Message:
    kept, wants_task = part(step.value), params.get("task") is not None
    if wants_task:
        return {"result": kept} if "task" in kept else refusal(params, step.observation)
    if step.replayed and isinstance(kept.get("content"), list):
        return _result(params, _with_note(kept, _REPLAYED))
    # The value is a fallback, or what a person gave when they settled the call.
    result: Message = {"content": [_text(step.observation)]}
    if has_schema:  # Clients refuse a success that lacks the structured content.
        result |= {"structuredContent": kept} if kept else {"isError": True}
    return _result(params, result)


def _with_note(result: Message, note: str) -> Message:
    return result | {"content": [*result["content"], _text(note)]}


def _text(text: str) -> Message:
    return {"type": "text", "text": text}


def _result(params: Message, result: Message) -> Message:
    needs_type = types.PROTOCOL_VERSION_META_KEY in part(params, "_meta")
    return {"result": result | ({"resultType": "complete"} if needs_type else {})}
