"""One simulated conversation, as each provider and framework writes it.

The model looks an order up, fails to refund it, and says so: 600 tokens in and 60 out.
"""

import json

QUESTION, ANSWER = "Refund order 7.", "It was declined."
ARGUMENTS = {"id": 7}
CALLS = [("c1", "get_order", "paid", False), ("c2", "refund", "declined", True)]


def _conversation(user, asks, result, answer, usage):
    messages = [user]
    for turn, (call_id, tool, text, failed) in enumerate(CALLS, 1):
        messages += [asks(call_id, tool) | usage(100 * turn, 10 * turn)]
        messages += [result(call_id, tool, text, failed)]
    return [*messages, answer | usage(300, 30)]


def openai():
    return _conversation(
        {"role": "user", "content": QUESTION},
        lambda id, tool: {
            "role": "assistant",
            "content": None,
            "tool_calls": [{"id": id, "function": {"name": tool, "arguments": '{"id": 7}'}}],
        },
        lambda id, tool, text, failed: {
            "role": "tool",
            "tool_call_id": id,
            "content": json.dumps({"error": text}) if failed else text,
        },
        {"role": "assistant", "content": ANSWER},
        lambda i, o: {"usage": {"prompt_tokens": str(i), "completion_tokens": f"{o}.0"}},
    )


def anthropic():
    return _conversation(
        {"role": "user", "content": QUESTION},
        lambda id, tool: {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Hm."},
                {"type": "tool_use", "id": id, "name": tool, "input": ARGUMENTS},
            ],
        },
        lambda id, tool, text, failed: {
            "role": "user",
            "content": [
                {"type": "tool_result", "tool_use_id": id, "content": text, "is_error": failed}
            ],
        },
        {"role": "assistant", "content": [{"type": "text", "text": ANSWER}]},
        lambda i, o: {
            "usage": {"input_tokens": i - 90, "cache_read_input_tokens": 90, "output_tokens": o}
        },
    )


def gemini():
    return _conversation(
        {"role": "user", "parts": [{"text": QUESTION}]},
        lambda id, tool: {
            "role": "model",
            "parts": [{"functionCall": {"name": tool, "args": ARGUMENTS}}],
        },
        lambda id, tool, text, failed: {
            "role": "user",
            "parts": [
                {"functionResponse": {"name": tool, "response": {"error" if failed else "r": text}}}
            ],
        },
        {
            "role": "model",
            "parts": [{"text": "Hm.", "thought": True}, {"text": ANSWER, "thoughtSignature": "x"}],
        },
        lambda i, o: {
            "usageMetadata": {
                "promptTokenCount": i,
                "cachedContentTokenCount": 90,
                "candidatesTokenCount": o - 4,
                "thoughtsTokenCount": 4,
            }
        },
    )


def gemini_events():
    """As Google's Agent Development Kit dumps a session, with snake case and nulls."""
    unset = dict.fromkeys(("text", "function_call", "function_response", "inline_data", "thought"))

    def event(role, **part):
        return {"author": "clerk", "content": {"role": role, "parts": [unset | part]}}

    return _conversation(
        event("user", text=QUESTION),
        lambda id, tool: event("model", function_call={"id": id, "name": tool, "args": ARGUMENTS}),
        lambda id, tool, text, failed: event(
            "user",
            function_response={
                "id": id,
                "name": tool,
                "response": {"status": "error" if failed else "success", "message": text},
            },
        ),
        event("model", text=ANSWER),
        lambda i, o: {"usage_metadata": {"prompt_token_count": i, "candidates_token_count": o}},
    )


def langchain():
    return _conversation(
        {"type": "human", "content": QUESTION},
        lambda id, tool: {
            "type": "ai",
            "content": [{"type": "tool_use", "id": id, "name": tool, "input": {}}],
            "tool_calls": [{"type": "tool_call", "id": id, "name": tool, "args": ARGUMENTS}],
        },
        lambda id, tool, text, failed: {
            "type": "tool",
            "tool_call_id": id,
            "content": text,
            "status": "error" if failed else "success",
        },
        {"type": "ai", "content": ANSWER, "tool_calls": []},
        lambda i, o: {"usage_metadata": {"input_tokens": i, "output_tokens": o}},
    )


def langchain_dicts():
    return [{"type": message["type"], "data": message} for message in langchain()]


def langchain_constructors():
    classes = {"human": "HumanMessage", "ai": "AIMessageChunk", "tool": "ToolMessage"}
    return [
        {"lc": 1, "type": "constructor", "id": ["messages", classes[m.pop("type")]], "kwargs": m}
        for m in langchain()
    ]


def bedrock():
    return _conversation(
        {"role": "user", "content": [{"text": QUESTION}, {"cachePoint": {"type": "default"}}]},
        lambda id, tool: {
            "role": "assistant",
            "content": [{"toolUse": {"toolUseId": id, "name": tool, "input": ARGUMENTS}}],
        },
        lambda id, tool, text, failed: {
            "role": "user",
            "content": [
                {
                    "toolResult": {
                        "toolUseId": id,
                        "content": [{"text": text} if failed else {"json": {"state": text}}],
                        "status": "error" if failed else "success",
                    }
                }
            ],
        },
        {"role": "assistant", "content": [{"reasoningContent": {}}, {"text": ANSWER}]},
        lambda i, o: {
            "usage": {"inputTokens": i - 90, "cacheReadInputTokens": 90, "outputTokens": o}
        },
    )


def vercel(arguments="input"):
    def result(id, tool, text, failed):
        old = {"result": text, "isError": failed}
        new = {"output": {"type": "error-text" if failed else "text", "value": text}}
        part = {"type": "tool-result", "toolCallId": id, "toolName": tool}
        return {"role": "tool", "content": [part | (new if arguments == "input" else old)]}

    return _conversation(
        {"role": "user", "content": QUESTION},
        lambda id, tool: {
            "role": "assistant",
            "content": [
                {"type": "tool-call", "toolCallId": id, "toolName": tool, arguments: ARGUMENTS}
            ],
        },
        result,
        {
            "role": "assistant",
            "content": [{"type": "reasoning", "text": "Hm."}, {"type": "text", "text": ANSWER}],
        },
        lambda i, o: {"usage": {"inputTokens": i, "cachedInputTokens": 90, "outputTokens": o}},
    )


def vercel_ui():
    """It has no token counts."""
    parts = []
    for call_id, tool, text, failed in CALLS:
        ending = {"state": "output-available", "output": text}
        if failed:
            ending = {"state": "output-error", "errorText": text}
        call = {"type": f"tool-{tool}", "toolCallId": call_id, "input": ARGUMENTS}
        parts += [{"type": "step-start"}, call | ending]
    parts += [{"type": "step-start"}, {"type": "text", "text": ANSWER, "state": "done"}]
    return [
        {"id": "m1", "role": "user", "parts": [{"type": "text", "text": QUESTION}]},
        {"id": "m2", "role": "assistant", "parts": parts},
    ]


SHAPES = {
    "openai": openai(),
    "anthropic": anthropic(),
    "gemini": gemini(),
    "gemini events": gemini_events(),
    "langchain": langchain(),
    "langchain dicts": langchain_dicts(),
    "langchain constructors": langchain_constructors(),
    "bedrock": bedrock(),
    "vercel": vercel(),
    "vercel 4": vercel("args"),
}
