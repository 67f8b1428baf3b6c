"""One small, made-up file of each format. The fuzzer starts from these too."""

import csv
import io
import json

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from lusser_collector.otlp.from_json import parse_into

TRACE, ROOT, CHILD = "0af7651916cd43dd8448eb211c80319c", "00f067aa0ba902b7", "b7ad6b7169203331"
START_US = 1_750_000_000_000_000

AGENT_TAGS = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "support"}
TOOL_TAGS = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "refund"}


def _pairs(tags):
    return [{"key": key, "value": {"stringValue": value}} for key, value in tags.items()]


def otlp(trace=TRACE):
    common = {
        "traceId": trace,
        "kind": 1,
        "startTimeUnixNano": str(START_US * 1000),
        "endTimeUnixNano": str((START_US + 2500) * 1000),
    }
    confidence = {"key": "lusser.confidence", "value": {"doubleValue": 0.5}}
    event = {
        "name": "retry",
        "timeUnixNano": str(START_US * 1000),
        "attributes": _pairs({"a": "b"}),
    }
    spans = [
        {**common, "spanId": ROOT, "name": "invoke_agent", "attributes": _pairs(AGENT_TAGS)},
        {
            **common,
            "spanId": CHILD,
            "parentSpanId": ROOT,
            "name": "execute_tool refund",
            "attributes": [*_pairs(TOOL_TAGS), confidence],
            "status": {"code": 2, "message": "declined"},
            "events": [event],
        },
    ]
    scope = {"scope": {"name": "shop.agent", "version": "1"}, "spans": spans}
    resource = {"attributes": _pairs({"service.name": "shop"})}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [scope]}]}


def protobuf(document=None):
    request = ExportTraceServiceRequest()
    parse_into(request, document or otlp())
    return request.SerializeToString()


def tempo():
    [resource] = otlp()["resourceSpans"]
    [scope] = resource.pop("scopeSpans")
    scope["instrumentationLibrary"] = scope.pop("scope")
    return {"batches": [{**resource, "instrumentationLibrarySpans": [scope]}]}


_SCOPE_TAGS = {"otel.scope.name": "shop.agent", "otel.scope.version": "1"}


def jaeger():
    def tags(values):
        return [{"key": key, "type": "string", "value": value} for key, value in values.items()]

    usual = {**_SCOPE_TAGS, "span.kind": "internal"}
    common = {"traceID": TRACE[1:], "startTime": START_US, "duration": 2500, "processID": "p1"}
    root = {"spanID": ROOT[2:], "operationName": "invoke_agent", "tags": tags(AGENT_TAGS | usual)}
    child = {
        "spanID": CHILD,
        "operationName": "execute_tool refund",
        "references": [{"refType": "CHILD_OF", "traceID": TRACE, "spanID": ROOT}],
        "tags": [
            *tags(TOOL_TAGS | usual | {"otel.status_description": "declined"}),
            {"key": "lusser.confidence", "type": "float64", "value": 0.5},
            {"key": "error", "type": "bool", "value": True},
        ],
        "logs": [{"timestamp": START_US, "fields": tags({"event": "retry", "a": "b"})}],
    }
    trace = {
        "traceID": TRACE,
        "spans": [common | root, common | child],
        "processes": {"p1": {"serviceName": "shop", "tags": []}},
    }
    return {"data": [trace], "errors": None}


def zipkin():
    common = {
        "traceId": TRACE,
        "timestamp": START_US,
        "duration": 2500,
        "localEndpoint": {"serviceName": "shop"},
    }
    child = {
        "id": CHILD,
        "parentId": ROOT,
        "name": "execute_tool refund",
        "tags": TOOL_TAGS | _SCOPE_TAGS | {"lusser.confidence": "0.5", "error": "declined"},
        "annotations": [{"timestamp": START_US, "value": '{"retry": {"a": "b"}}'}],
    }
    root = {"id": ROOT, "name": "invoke_agent", "tags": AGENT_TAGS | _SCOPE_TAGS}
    return [common | root, common | child]


def call(tool, arguments, call_id="c1"):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {"id": call_id, "type": "function", "function": {"name": tool, "arguments": text}}


def openai():
    return [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Refund order 7."},
        {"role": "assistant", "content": None, "tool_calls": [call("get_order", {"id": 7})]},
        {"role": "tool", "tool_call_id": "c1", "content": "paid"},
        {"role": "assistant", "content": None, "tool_calls": [call("refund", {"id": 7})]},
        {"role": "tool", "tool_call_id": "c1", "content": "Error: declined"},
        {"role": "assistant", "content": "It was declined."},
        {"role": "user", "content": "Oh well."},
    ]


def anthropic():
    def turn(tool, content, is_error):
        use = {"type": "tool_use", "id": "c1", "name": tool, "input": {"id": 7}}
        result = {"type": "tool_result", "tool_use_id": "c1", "content": content}
        return [
            {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm."}, use]},
            {"role": "user", "content": [{**result, "is_error": is_error}]},
        ]

    messages = [
        {"role": "user", "content": [{"type": "text", "text": "Refund order 7."}]},
        *turn("get_order", [{"type": "text", "text": "paid"}], False),
        *turn("refund", "Error: declined", True),
        {"role": "assistant", "content": [{"type": "text", "text": "It was declined."}]},
        {"role": "user", "content": "Oh well."},
    ]
    return {"system": "Be brief.", "messages": messages}


def responses():
    def turn(tool, output):
        return [
            {"type": "reasoning", "summary": []},
            {"type": "function_call", "call_id": "c1", "name": tool, "arguments": '{"id": 7}'},
            {"type": "function_call_output", "call_id": "c1", "output": output},
        ]

    items = [
        {"role": "user", "content": [{"type": "input_text", "text": "Refund order 7."}]},
        *turn("get_order", "paid"),
        *turn("refund", "Error: declined"),
        {"role": "assistant", "content": [{"type": "output_text", "text": "It was declined."}]},
        {"role": "user", "content": "Oh well."},
    ]
    return {"instructions": "Be brief.", "input": items}


def tau_bench(trial=0, reward=0.0):
    info = {"task": {"actions": [{"name": "refund", "kwargs": {"id": 7}}]}, "reward_info": {}}
    return {"task_id": 3, "trial": trial, "reward": reward, "info": info, "traj": openai()}


def tau2_bench():
    def calling(tool, who):
        return [{"id": "c1", "name": tool, "arguments": {"id": 7}, "requestor": who}]

    usage = {"usage": {"prompt_tokens": 100, "completion_tokens": 5}, "cost": 0.25}
    messages = [
        {"role": "assistant", "content": "Hi! How can I help you today?", "cost": 0.0},
        {"role": "user", "content": None, "tool_calls": calling("restart_phone", "user")},
        {"role": "tool", "id": "c1", "content": "Error", "requestor": "user", "error": True},
        {"role": "user", "content": "Refund order 7."},
        {"role": "assistant", "tool_calls": calling("refund", "assistant"), **usage},
        {"role": "tool", "id": "c1", "content": "Errors: 0", "error": False},
        {"role": "assistant", "content": "Done.", **usage},
    ]
    for second, message in enumerate(messages):
        message["timestamp"] = f"2025-06-01T10:00:0{second}"
    actions = [{"name": "refund"}, {"name": "restart_phone", "requestor": "user"}]
    simulation = {
        "task_id": "3",
        "trial": 0,
        "start_time": "2025-06-01T10:00:00",
        "end_time": "2025-06-01T10:00:07",
        "termination_reason": "user_stop",
        "reward_info": {"reward": 1.0},
        "messages": messages,
    }
    return {
        "simulations": [simulation],
        "info": {"agent_info": {"llm": "m-1"}, "environment_info": {"domain_name": "retail"}},
        "tasks": [{"id": "3", "evaluation_criteria": {"actions": actions}}],
    }


STEP_TABLE = """\
run_id,step,tool,args,result,latency_ms,confidence,success,error,timestamp
r1,1,search,"{""q"": ""café""}",3 found,45.2,0.95,true,,2025-03-04T10:00:00Z
r2,1,search,{},none found,1038.7,,true,,2025-03-25T09:30:00Z
r1,2,refund,"{""id"": 7, ""sum"": 12.5}",,210.5,0.61,false,declined,2025-03-04T10:00:01Z
"""


def step_log():
    keys = STEP_TABLE.partition("\n")[0].split(",")
    refund = {"id": 7, "sum": 12.5}
    rows = [
        ["r1", 1, "search", {"q": "café"}, "3 found", 45.2, 0.95, True, None, "2025-03-04T10:00Z"],
        ["r2", 1, "search", {}, "none found", 1038.7, None, True, None, "2025-03-25T09:30Z"],
        ["r1", 2, "refund", refund, None, 210.5, 0.61, False, "declined", "2025-03-04T10:00:01Z"],
    ]
    return [dict(zip(keys, row, strict=True)) for row in rows]


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def langfuse():
    """The run of scripts/make_export_samples.py, laid out as Langfuse's downloads are."""
    request, answer = "Refund order 7.", "The card was declined."
    messages, found = [{"role": "user", "content": request}], []

    def observe(kind, name, given, result, **more):
        times = {"startTime": len(found), "endTime": len(found) + 1 if found else 9}
        found.append(
            {"id": f"o{len(found)}", "traceId": "t1", "type": kind, "name": name}
            | {"parentObservationId": "o0" if found else None, "level": "DEFAULT"}
            | {key: f"2026-03-01T10:00:0{second}Z" for key, second in times.items()}
            | {"input": json.dumps(given), "output": json.dumps(result), **more}
        )

    observe("SPAN", "support", {"request": request}, answer)
    for tool, read, cached, written in (("look_up", 100, 0, 20), ("refund", 86, 64, 25)):
        call = {"id": tool, "function": {"name": tool, "arguments": '{"order": 7}'}}
        said = {"role": "assistant", "tool_calls": [call]}
        usage = {"input": read, "input_cached_tokens": cached, "output": written}
        observe("GENERATION", "chat", messages, said, model="gpt-4o", usageDetails=usage)
        result = "card declined" if tool == "refund" else "Order 7 is paid."
        error = {"level": "ERROR", "statusMessage": result} if tool == "refund" else {}
        observe("TOOL", tool, {"order": 7}, result, **error)
        messages += [said, {"role": "tool", "tool_call_id": tool, "content": result}]
    usage = {"input": 200, "prompt_details.cache_read": 128, "output": 30, "total": 230}
    observe("GENERATION", "chat", messages, answer, model="gpt-4o", usageDetails=usage)
    score = {"name": "helpful", "value": 0.25, "comment": "No refund was made.", "source": "EVAL"}
    trace = {"id": "t1", "timestamp": found[0]["startTime"], "userId": "ada", "sessionId": "chat-1"}
    return {"trace": trace | {"scores": [score]}, "observations": found}


def langfuse_table():
    """Its observations as CSV, each with its trace's user and session."""
    rows = [row | {"userId": "ada", "sessionId": "chat-1"} for row in langfuse()["observations"]]
    writer = csv.DictWriter(table := io.StringIO(), sorted({key for row in rows for key in row}))
    writer.writeheader()
    writer.writerows(rows)
    return table.getvalue()
