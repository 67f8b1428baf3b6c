"""Reads LangChain's requests, replies and tools, for its guard."""

from typing import Any

from langchain.agents.middleware import ModelRequest
from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool

from lusser.agent import confidence as sources
from lusser.agent import replies
from lusser.integrations.common.guard import Content, FrameworkTool
from lusser.integrations.common.pauses import distinct_ids
from lusser.integrations.common.rating import kept_rating
from lusser.rules.usage import read_usage

_CALL_BLOCKS = ("tool_call", "invalid_tool_call", "tool_use", "function_call")
_ROLES = {"human": "user", "ai": "assistant", "AIMessageChunk": "assistant"}


def make_ids_distinct(reply: AIMessage) -> None:
    """The graph skips every call whose id has an answer, and the model matches answers by id."""
    calls: list[Any] = [*reply.tool_calls, *reply.invalid_tool_calls]
    blocks = (block for block in reply.content if isinstance(block, dict))
    copies = [block for block in blocks if block.get("type") in _CALL_BLOCKS]
    for call, id in zip(calls, distinct_ids(call["id"] for call in calls), strict=True):
        for block in copies:  # Some providers' messages hold each call in their content too.
            field = "call_id" if "call_id" in block else "id"
            if (block.get(field), block.get("name")) == (call["id"], call["name"]):
                block[field] = id
                copies = [other for other in copies if other is not block]
                break
        call["id"] = id


def content_of(request: ModelRequest[Any], reply: AIMessage | None) -> Content:
    tools = [convert_to_openai_tool(t) if isinstance(t, BaseTool) else t for t in request.tools]
    return {
        "messages": [*map(recorded, request.messages)],
        "instructions": request.system_message and request.system_message.text,
        "tools": [tool.get("function", tool) for tool in tools],
        "answer": reply and recorded(reply),
    }


def plain_call(call: ToolCall) -> replies.ToolCall:
    return replies.ToolCall(call["name"], call["args"], call["id"])


def schemas_of(request: ModelRequest[Any]) -> dict[str, Any]:
    offers = {tool.name: offer_of(tool) for tool in request.tools if isinstance(tool, BaseTool)}
    return {name: offer.schema for name, offer in offers.items() if offer}


def takes_logprobs(model: Any) -> bool:
    """Any other model's client would fail on the setting."""
    return hasattr(model, "logprobs") and not getattr(model, "use_responses_api", False)


def tokens_of(reply: AIMessage) -> Any:
    found = reply.response_metadata.get("logprobs")
    return found.get("content") if isinstance(found, dict) else found


def as_stated(message: Any, schemas: dict[str, Any]) -> Any:
    """A model that saw its earlier calls without their confidence would leave it out too."""
    if not isinstance(message, AIMessage):
        return message
    calls: list[Any] = [*message.tool_calls]
    for at, call in enumerate(calls):
        kept = kept_rating(message.response_metadata, call["id"])
        if kept and kept.confidence is not None and call["name"] in schemas:
            said = {sources.stated_field(schemas[call["name"]]): kept.confidence}
            calls[at] = call | {"args": call["args"] | said}
    return message.model_copy(update={"tool_calls": calls})


def recorded(message: BaseMessage) -> dict[str, Any]:
    if isinstance(message, ToolMessage):
        result = {"type": "tool_result", "id": message.tool_call_id, "content": message.content}
        return {"role": "tool", "parts": [result | {"is_error": message.status == "error"}]}
    parts: list[dict[str, Any]] = [dict(block) for block in message.content_blocks]
    parts = [part for part in parts if part["type"] not in _CALL_BLOCKS]
    parts = [p | {"content": p.get("reasoning")} if p["type"] == "reasoning" else p for p in parts]
    if isinstance(message, AIMessage):
        calls = (*message.tool_calls, *message.invalid_tool_calls)
        parts += [{**call, "type": "tool_call"} for call in calls]
    role = getattr(message, "role", None) or _ROLES.get(message.type, message.type)
    return {"role": role, "parts": parts}


def offer_of(tool: BaseTool | None) -> FrameworkTool | None:
    return (
        FrameworkTool(convert_to_openai_tool(tool)["function"].get("parameters", {}))
        if tool
        else None
    )


def facts_of(reply: AIMessage) -> dict[str, Any]:
    said = reply.response_metadata
    unfinished = (said.get("incomplete_details") or {}).get("reason")  # of the Responses API
    return {
        "provider": said.get("model_provider"),
        **read_usage(reply.usage_metadata),
        "finish_reason": said.get("finish_reason") or said.get("stop_reason") or unfinished,
    }
