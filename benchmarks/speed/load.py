"""Simulated agent runs as OTLP requests, with the truth that is planted in them.

Runs overlap, and their spans leave in the order in which they end. This file's runs are small and
hold no messages: three model calls and six tool calls, then the agent's own span.
"""

import json
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

FAILURE_RATES = {
    "search_docs": 0.04,
    "fetch_url": 0.24,
    "run_sql": 0.10,
    "read_file": 0.03,
    "send_email": 0.04,
    "create_ticket": 0.03,
}
ERRORS = {"TimeoutError": 6, "RateLimitError": 2, "ValidationError": 1, "PermissionError": 1}
WORDS = (
    "parcel courier customs depot voucher catalogue supplier deposit estimate warranty repair "
    "delivery checkout basket pricing currency statement ledger dispute feedback inventory "
    "forecast campaign newsletter membership upgrade downtime incident backlog approval "
    "reminder replacement"
).split()

TRUTH = """
    select (select count(*) from spans) as spans, count(*) as runs,
        count(*) filter (outcome = 'completed') as completed, sum(failed_steps) as failed_steps,
        count(*) filter ('loop' in flags) as looped,
        count(*) filter ('low_confidence' in flags) as low_confidence,
        sum(input_tokens) as input_tokens, (select count(*) from messages) as messages
    from runs
"""

ROUND = b"ROUND!"  # at the end of each trace id and in each message; `Load.again` replaces it
AT_ONCE = 200  # runs

_KINDS = {bool: "bool_value", int: "int_value", float: "double_value", str: "string_value"}


@dataclass
class Load:
    bodies: list[bytes]
    truth: Counter[str]

    def again(self, round: int) -> Iterator[bytes]:
        """Like runs with new ids and messages: far quicker than making millions afresh."""
        mark = f"r{round:05x}".encode()
        return (body.replace(ROUND, mark) for body in self.bodies)


def make_load(spans: int, *, seed: int = 1, batch: int = 512, at_once: int = AT_ONCE) -> Load:
    return interleaved(_run, spans, random.Random(seed), batch, at_once)


def interleaved(
    make_run: "Callable[[Trace, Counter[str]], list[Span]]",
    spans: int,
    rng: random.Random,
    batch: int,
    at_once: int = AT_ONCE,
) -> Load:
    """Each run starts when the one before it is a share of the way through."""
    truth = Counter(dict.fromkeys(("looped", "low_confidence", "messages"), 0))
    start, made = time.time_ns() - 3600 * 10**9, list[Span]()
    while len(made) < spans:
        made += (run := make_run(Trace(rng, start), truth))
        start += (run[-1].end_time_unix_nano - start) // at_once
        truth.update(runs=1, spans=len(run))
    made.sort(key=lambda span: span.end_time_unix_nano)
    return Load(in_requests(made, batch), truth)


def make_long_run(steps: int, seed: int) -> list[bytes]:
    trace = Trace(random.Random(seed), time.time_ns())
    for _ in range(steps):
        trace.call_tool(*_tool_call(trace.rng), confidence=0.9)
    trace.end(done=True)
    return in_requests(trace.spans, 512)


def in_requests(spans: list[Span], batch: int) -> list[bytes]:
    bodies = []
    for first in range(0, len(spans), batch):
        request = ExportTraceServiceRequest()
        sender = request.resource_spans.add()
        _put(sender.resource, {"service.name": "support-agent"})
        sender.scope_spans.add(scope={"name": "benchmark"}, spans=spans[first : first + batch])
        bodies.append(request.SerializeToString())
    return bodies


def _run(trace: "Trace", truth: Counter[str]) -> list[Span]:
    rng = trace.rng
    loops, doubts = rng.random() < 0.05, rng.random() < 0.10
    calls = [_tool_call(rng) for _ in range(6)]
    if loops:
        calls[3:] = [calls[2]] * 3
    tokens = trace.call_model("tool_calls")
    for number, call in enumerate(calls, 1):
        low = doubts and number == 2
        trace.call_tool(*call, confidence=rng.uniform(*((0.1, 0.45) if low else (0.75, 1))))
        if number % 3 == 0:
            tokens += trace.call_model("stop" if number == 6 else "tool_calls")
    done = rng.random() < (0.85 if trace.version == "A" else 0.75)
    trace.end(done=done)
    truth.update(completed=done, looped=loops, low_confidence=doubts)
    truth.update(failed_steps=sum(error is not None for *_, error in calls), input_tokens=tokens)
    return trace.spans


def _tool_call(rng: random.Random) -> tuple[str, str, str, str | None]:
    def words(count: int) -> str:
        return " ".join(rng.choices(WORDS, k=count))

    tool = rng.choice([*FAILURE_RATES])
    fails = rng.random() < FAILURE_RATES[tool]
    error = rng.choices([*ERRORS], [*ERRORS.values()])[0] if fails else None
    day = f"2026-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}"
    arguments = {
        "query": words(11),
        "id": rng.randbytes(8).hex(),
        "limit": rng.randint(1, 100),
        "filters": {"tag": words(2), "since": day},
    }
    result = {"ok": not fails, "rows": rng.randint(0, 500), "ref": rng.randbytes(6).hex()}
    return tool, json.dumps(arguments), json.dumps(result | {"text": words(7)}), error


class Trace:
    def __init__(self, rng: random.Random, start: int) -> None:
        self.rng, self.version = rng, rng.choice("AB")
        self.spans: list[Span] = []
        self._start = self._now = start
        self._id, self._root = rng.randbytes(16 - len(ROUND)) + ROUND, rng.randbytes(8)
        self._common = {
            "gen_ai.agent.name": "support-agent",
            "lusser.agent.version": self.version,
            "gen_ai.conversation.id": f"conv-{rng.randbytes(6).hex()}",
            "gen_ai.provider.name": "openai",
        }

    def call_model(self, finish_reason: str, content: dict[str, str] | None = None) -> int:
        tokens = self.rng.randint(200, 4000)
        attributes = {
            "gen_ai.request.model": "gpt-4o-mini",
            "gen_ai.request.temperature": 0.2,
            "gen_ai.response.id": f"chatcmpl-{self.rng.randbytes(8).hex()}",
            "gen_ai.response.finish_reasons": [finish_reason],
            "gen_ai.usage.input_tokens": tokens,
            "gen_ai.usage.output_tokens": self.rng.randint(20, 600),
        }
        self._add(
            "chat", "gpt-4o-mini", attributes | (content or {}), None
        ).kind = Span.SPAN_KIND_CLIENT
        return tokens

    def call_tool(
        self,
        tool: str,
        arguments: str,
        result: str,
        error: str | None,
        *,
        confidence: float = 0.9,
        call_id: str = "",
    ) -> None:
        attributes = {
            "gen_ai.tool.name": tool,
            "gen_ai.tool.type": "function",
            "gen_ai.tool.call.id": call_id or f"call_{self.rng.randbytes(8).hex()}",
            "gen_ai.tool.description": f"Calls {tool}",
            "gen_ai.tool.call.arguments": arguments,
            "gen_ai.tool.call.result": result,
            "lusser.confidence": round(confidence, 3),
        }
        self._add("execute_tool", tool, attributes, error)

    def end(self, *, done: bool) -> None:
        attributes = {
            "gen_ai.agent.id": "agent-1",
            "gen_ai.request.model": "gpt-4o-mini",
            "gen_ai.output.type": "text",
            "lusser.task": f"task-{self.rng.randint(1, 500)}",
            "lusser.success": done,
            "user.id": f"user-{self.rng.randint(1, 200)}",
            "deployment.environment.name": "bench",
        }
        root = self._add(
            "invoke_agent", "support-agent", attributes, None if done else "TaskFailed"
        )
        root.span_id, root.parent_span_id, root.start_time_unix_nano = self._root, b"", self._start

    def _add(self, operation: str, target: str, given: dict[str, Any], error: str | None) -> Span:
        began, self._now = self._now, self._now + self.rng.randint(20, 900) * 10**6
        name = f"{operation} {target}"
        span = Span(
            trace_id=self._id,
            span_id=self.rng.randbytes(8),
            parent_span_id=self._root,
            name=name,
            kind=Span.SPAN_KIND_INTERNAL,
            start_time_unix_nano=began,
            end_time_unix_nano=self._now,
            status={"code": 2, "message": f"{error}: {name} failed"} if error else {"code": 1},
        )
        failure = {"error.type": error} if error else {}
        _put(span, self._common | {"gen_ai.operation.name": operation} | given | failure)
        self.spans.append(span)
        return span


def _put(target: Any, attributes: dict[str, Any]) -> None:
    for key, value in attributes.items():
        if isinstance(value, list):
            holder = {"array_value": {"values": [{"string_value": item} for item in value]}}
        else:
            holder = {_KINDS[type(value)]: value}
        target.attributes.add(key=key, value=holder)
