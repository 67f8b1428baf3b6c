"""Simulated logs of coding agents, in the layouts that their files and log events have."""

TURN = "6f1c2a90-0000-4000-8000-000000000001"
NEXT_TURN = "6f1c2a90-0000-4000-8000-000000000002"


def at(second):
    return f"2026-03-01T10:{second // 60:02}:{second % 60:02}Z"


def claude_line(second, kind, content, message=None, **more):
    message = {"role": kind, "content": content, **(message or {})}
    line = {"type": kind, "sessionId": "s1", "version": "2.1.0", "uuid": f"u{second}"}
    return line | {"timestamp": at(second), "message": message, **more}


def claude_answer(second, name, block, tokens, **more):
    kinds = ("input", "cache_read_input", "cache_creation_input", "output")
    usage = {f"{kind}_tokens": count for kind, count in zip(kinds, tokens, strict=True)}
    if isinstance(block, str):
        block = {"type": "text", "text": block}
    else:
        block = {"type": "tool_use", "id": block[0], "name": block[1], "input": block[2]}
    message = {"id": name, "model": "claude-sonnet-4-5", "usage": usage}
    return claude_line(second, "assistant", [block], message, requestId=f"req_{name}", **more)


def claude_result(second, call_id, text, is_error=False, **more):
    block = {"type": "tool_result", "tool_use_id": call_id, "content": text}
    return claude_line(second, "user", [block | ({"is_error": True} if is_error else {})], **more)


def claude_session():
    """Two turns. The first has 2 model calls, of 1,104 + 1,305 tokens in and 60 + 10 out."""
    return [
        {"type": "queue-operation", "sessionId": "s1", "content": "Fix the test."},
        claude_line(0, "user", "Fix the test.", promptId=TURN),
        claude_answer(1, "m1", "Looking.", (4, 1000, 100, 2)),
        claude_answer(2, "m1", ("t1", "Read", {"path": "log"}), (4, 1000, 100, 30)),
        claude_result(3, "t1", "Error: this is only what the file says"),
        claude_answer(4, "m1", ("t2", "Task", {"prompt": "Run it."}), (4, 1000, 100, 60)),
        {"type": "a-kind-of-the-future"},
        claude_result(20, "t2", "It fails."),
        claude_answer(21, "m2", "One test fails.", (5, 1100, 200, 10)),
        claude_line(30, "user", "<command-name>/cost</command-name>"),
        claude_line(40, "user", "Delete it.", promptId=NEXT_TURN),
        claude_answer(41, "m3", ("t3", "Bash", {"command": "rm test.py"}), (1, 9, 0, 7)),
        claude_result(45, "t3", "No.", is_error=True, toolDenialKind="user-rejected"),
        claude_line(46, "user", [{"type": "text", "text": "[Request interrupted by user]"}]),
    ]


def claude_sub_agent():
    """Within the first turn: 2 model calls, of 50 + 70 tokens in and 5 + 6 out."""
    own = {"isSidechain": True, "agentId": "a1"}
    return [
        claude_line(5, "user", "Run it.", **own),
        claude_answer(6, "m4", ("t4", "Bash", {"command": "pytest"}), (50, 0, 0, 5), **own),
        claude_result(9, "t4", "1 failed", is_error=True, **own),
        claude_answer(10, "m5", "It fails.", (20, 50, 0, 6), **own),
    ]


def codex_line(second, line_type, kind=None, **payload):
    payload = payload | ({"type": kind} if kind else {})
    return {"timestamp": at(second), "type": line_type, "payload": payload}


def codex_message(second, role, text):
    content = [{"type": "input_text", "text": text}]
    return codex_line(second, "response_item", "message", role=role, content=content)


def codex_count(second, total, read, cached, written):
    last = {"input_tokens": read, "cached_input_tokens": cached, "output_tokens": written}
    info = {"total_token_usage": {"total_tokens": total}, "last_token_usage": last}
    return codex_line(second, "event_msg", "token_count", info=info)


def codex_turn(start, turn, prompt, output="Exit code: 1\nWall time: 1 s\nOutput:\n1 failed"):
    """2 model calls, of 100 + 200 tokens in and 10 + 20 out, and one command."""
    call = {"call_id": f"c{start}", "name": "shell", "arguments": '{"command": "pytest"}'}
    answer = {"call_id": f"c{start}", "output": output}
    return [
        codex_line(start, "event_msg", "task_started", turn_id=turn),
        codex_message(start, "user", "<environment_context>bash</environment_context>"),
        codex_line(start, "turn_context", turn_id=turn, model="gpt-5"),
        codex_message(start, "user", prompt),
        codex_line(start, "event_msg", "user_message", message=prompt),
        codex_message(start + 1, "assistant", "Running."),
        codex_line(start + 2, "response_item", "function_call", **call),
        codex_line(start + 7, "response_item", "function_call_output", **answer),
        codex_count(start + 7, start + 110, 100, 0, 10),
        codex_count(start + 7, start + 110, 100, 0, 10),
        codex_message(start + 8, "assistant", "Done."),
        codex_count(start + 8, start + 330, 200, 64, 20),
        codex_line(start + 9, "event_msg", "task_complete", turn_id=turn),
    ]


def codex_session():
    return [
        codex_line(0, "session_meta", id="s2", cli_version="0.146.0"),
        *codex_turn(0, TURN, "Run the tests."),
        *codex_turn(20, NEXT_TURN, "Again.", output="3 passed"),
    ]


def codex_sub_agent():
    """Forked in the second turn. It begins with a copy of the first, with new times."""
    source = {"subagent": {"thread_spawn": {"parent_thread_id": "s2"}}}
    return [
        codex_line(23, "session_meta", id="s3", forked_from_id="s2", source=source),
        *(line | {"timestamp": at(23)} for line in codex_session()[:14]),
        *codex_turn(23, "its-own", "Check it.", output="fine"),
    ]


def gemini_session():
    """Two turns. The first has 2 model calls, of 103 + 200 tokens in and 15 + 20 out."""

    def message(second, kind, content, **more):
        return {
            "id": f"g{second}",
            "timestamp": at(second),
            "type": kind,
            "content": content,
        } | more

    def call(name, status, response):
        result = [{"functionResponse": {"id": name, "name": name, "response": response}}]
        given = {"id": name, "name": name, "args": {"path": "a"}, "result": result}
        return given | {"status": status, "timestamp": at(4)}

    model = {"model": "gemini-2.5-pro"}
    tokens = {"input": 100, "output": 10, "cached": 40, "thoughts": 5, "tool": 3, "total": 118}
    calls = [
        call("read_file", "success", {"output": "a"}),
        call("replace", "error", {"error": "no"}),
    ]
    opening = [
        message(0, "user", [{"text": "Edit a."}]),
        message(1, "gemini", "", tokens=tokens, toolCalls=calls, **model),
    ]
    return [
        {"sessionId": "s4", "projectHash": "p", "startTime": at(0), "kind": "main"},
        opening[0],
        message(1, "gemini", "", **model),
        {"$set": {"messages": opening}},
        message(5, "info", "A newer version exists."),
        message(6, "gemini", "It failed.", tokens={"input": 200, "output": 20}, **model),
        message(10, "user", "Again."),
        message(11, "error", "Quota exceeded."),
        {"$rewindTo": "g10"},
    ]


def event(second, name, shared, **attributes):
    """An OTLP/JSON log record. The agents send most numbers and booleans as text."""
    is_claude = name.startswith("claude_code.")
    values = shared | {"event.name": name.removeprefix("claude_code.")}
    values |= {key.replace("__", "."): value for key, value in attributes.items()}
    return {
        "timeUnixNano": str((1_772_359_200 + second) * 10**9),
        "body": {"stringValue": name if is_claude else ""},
        "attributes": [{"key": k, "value": {"stringValue": str(v)}} for k, v in values.items()],
    }


def logs(records):
    return {"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}


def claude_events():
    """The first turn of `claude_session`, without its sub-agent."""
    shared = {"session.id": "s1", "prompt.id": TURN, "user.id": "ada"}

    def request(second, took, name, *tokens):
        kinds = ("input_tokens", "cache_read_tokens", "cache_creation_tokens", "output_tokens")
        given = dict(zip(kinds, tokens, strict=True)) | {"model": "claude-sonnet-4-5"}
        given |= {"request_id": f"req_{name}", "duration_ms": took}
        return event(second, "claude_code.api_request", shared, **given)

    def result(second, took, call_id, tool):
        given = {"tool_use_id": call_id, "tool_name": tool, "duration_ms": took, "success": "true"}
        return event(second, "claude_code.tool_result", shared, **given)

    return [
        event(0, "claude_code.user_prompt", shared, prompt="Fix the test."),
        event(2, "claude_code.tool_decision", shared, tool_use_id="t1", decision="accept"),
        result(3, 900, "t1", "Read"),
        request(4, 4000, "m1", 4, 1000, 100, 60),
        result(20, 15_000, "t2", "Task"),
        request(21, 1000, "m2", 5, 1100, 200, 10),
        event(21, "claude_code.assistant_response", shared, response="One test fails."),
    ]


def codex_events():
    shared = {"conversation.id": "s2", "model": "gpt-5", "app.version": "0.146.0"}

    def completed(second, read, written):
        tokens = {"input_token_count": read, "output_token_count": written}
        return event(second, "codex.sse_event", shared, event__kind="response.completed", **tokens)

    call = {"tool_name": "shell", "call_id": "c1", "arguments": "{}", "success": "true"}
    return [
        event(0, "codex.user_prompt", shared, prompt="[REDACTED]"),
        event(1, "codex.api_request", shared, http__response__status_code=200, duration_ms=90),
        event(2, "codex.sse_event", shared, event__kind="response.completed", duration_ms=1),
        completed(2, 100, 10),
        event(3, "codex.tool_result", shared, **call, output="Exit code: 2\nOutput:\n"),
        completed(4, 200, 20),
        event(10, "codex.user_prompt", shared, prompt="Again."),
        event(11, "codex.api_request", shared, http__response__status_code=429),
    ]


def gemini_events():
    shared = {"session.id": "s4", "prompt_id": "s4########0", "model": "gemini-2.5-pro"}
    tokens = {"input_token_count": 100, "output_token_count": 10, "thoughts_token_count": 5}
    call = {"function_name": "replace", "function_args": "{}", "success": "false"}
    return [
        event(0, "gemini_cli.user_prompt", shared, prompt="Edit a."),
        event(0, "gemini_cli.api_request", shared),
        event(1, "gemini_cli.api_response", shared, **tokens, duration_ms=1000),
        event(1, "gen_ai.client.inference.operation.details", shared),
        event(2, "gemini_cli.tool_call", shared, **call, error="no match"),
        event(3, "gemini_cli.tool_call", shared, **call, decision="reject"),
    ]
