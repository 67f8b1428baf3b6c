"""A scripted reply as each API sends it: whole, and as a stream of events."""

import json


def chat(reply, request, turn):
    choices = [reply, *reply.others][: request.get("n") or 1]
    return {
        "id": f"chatcmpl-{turn}",
        "object": "chat.completion",
        "created": 1,
        "model": request["model"],
        "choices": [_choice(choice, request, index) for index, choice in enumerate(choices)],
        "usage": {
            "prompt_tokens": reply.input_tokens,
            "completion_tokens": reply.output_tokens,
            "total_tokens": reply.input_tokens + reply.output_tokens,
        },
    }


def _choice(reply, request, index):
    message = {"role": "assistant", "content": reply.text}
    if reply.calls:
        message["tool_calls"] = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.json}}
            for c in reply.calls
        ]
    tokens = [
        {"token": token, "logprob": logprob, "bytes": list(token.encode()), "top_logprobs": []}
        for token, logprob in reply.logprobs or ()
    ]
    return {
        "index": index,
        "message": message,
        "finish_reason": "length" if reply.cut_off else "tool_calls" if reply.calls else "stop",
        "logprobs": {"content": tokens} if tokens and request.get("logprobs") else None,
    }


def chat_events(whole):
    choice = whole["choices"][0]
    delta = dict(choice["message"])
    if "tool_calls" in delta:
        delta["tool_calls"] = [c | {"index": n} for n, c in enumerate(delta["tool_calls"])]
    chunk = whole | {"object": "chat.completion.chunk", "usage": None}
    first = {"index": 0, "delta": delta, "finish_reason": None, "logprobs": choice.get("logprobs")}
    yield chunk | {"choices": [first]}
    yield chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    yield chunk | {"choices": [], "usage": whole["usage"]}


def response(reply, request, turn):
    status = "incomplete" if reply.cut_off else "completed"
    output = [
        {"type": "function_call", "id": f"fc_{c.id}", "call_id": c.id, "name": c.name}
        | {"arguments": c.json, "status": status}
        for c in reply.calls
    ]
    if reply.text is not None:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        message = {"type": "message", "id": f"msg_{turn}", "role": "assistant", "status": status}
        output.insert(0, message | {"content": content})
    return {
        "id": f"resp_{turn}",
        "object": "response",
        "created_at": 1,
        "model": request["model"],
        "status": status,
        "incomplete_details": {"reason": "max_output_tokens"} if reply.cut_off else None,
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": reply.input_tokens,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": reply.output_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": reply.input_tokens + reply.output_tokens,
        },
    }


def response_events(whole):
    begun = whole | {"output": [], "usage": None, "status": "in_progress"}
    events = [{"type": "response.created", "response": begun}]
    for index, item in enumerate(whole["output"]):
        events += [
            {"type": f"response.output_item.{stage}", "output_index": index, "item": item}
            for stage in ("added", "done")
        ]
    events.append({"type": f"response.{whole['status']}", "response": whole})
    return [event | {"sequence_number": n} for n, event in enumerate(events)]


def message(reply, request, turn):
    content = [] if reply.text is None else [{"type": "text", "text": reply.text}]
    content += [
        {"type": "tool_use", "id": c.id, "name": c.name, "input": _object(c.json)}
        for c in reply.calls
    ]
    ending = "max_tokens" if reply.cut_off else "tool_use" if reply.calls else "end_turn"
    return {
        "id": f"msg_{turn}",
        "type": "message",
        "role": "assistant",
        "model": request["model"],
        "content": content,
        "stop_reason": ending,
        "stop_sequence": None,
        "usage": {"input_tokens": reply.input_tokens, "output_tokens": reply.output_tokens},
    }


def _object(text):
    """This API has no way to send broken JSON: a cut-off call arrives without its arguments."""
    try:
        return json.loads(text)
    except ValueError:
        return {}


def message_events(whole):
    yield {"type": "message_start", "message": whole | {"content": [], "stop_reason": None}}
    for index, block in enumerate(whole["content"]):
        if block["type"] == "text":
            empty, delta = {"text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            empty = {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": whole["usage"]}
    yield {"type": "message_stop"}


FORMATS = {
    "/v1/chat/completions": (chat, chat_events),
    "/v1/responses": (response, response_events),
    "/v1/messages": (message, message_events),
}
