"""Simulated support conversations, traced as a real agent's are.

Each model call repeats the system prompt, the tools and the conversation so far. Words are made
up, and drawn with the frequencies of natural language. Only the prompt and the tools repeat
between runs.
"""

import json
import random
from collections import Counter
from itertools import accumulate
from typing import Any

from opentelemetry.proto.trace.v1.trace_pb2 import Span

from benchmarks.speed.load import ERRORS, FAILURE_RATES, ROUND, Load, Trace, interleaved

_rng = random.Random(0)
_SYLLABLES = [
    first + second for first in "bcdfghlmnprstvw" for second in ("a", "e", "i", "or", "un")
]
_WORDS = ["".join(_rng.choices(_SYLLABLES, k=1 + (n > 40) + (n > 600))) for n in range(4000)]
_ZIPF = [*accumulate(1 / rank for rank in range(1, len(_WORDS) + 1))]


def words(rng: random.Random, count: int) -> str:
    return " ".join(rng.choices(_WORDS, cum_weights=_ZIPF, k=count))


_PROMPT = json.dumps([{"type": "text", "content": words(_rng, 1500)}])
_TOOLS = json.dumps(
    [
        {
            "type": "function",
            "name": name,
            "description": words(_rng, 200),
            "parameters": {
                it: {"type": "string", "title": words(_rng, 60)} for it in ("id", "why")
            },
        }
        for name in FAILURE_RATES
    ]
)


def make_conversations(spans: int, *, seed: int = 1, batch: int = 64) -> Load:
    """Whole runs that hold at least that many spans."""
    return interleaved(_conversation, spans, random.Random(seed), batch)


def _conversation(trace: Trace, truth: Counter[str]) -> list[Span]:
    rng, history = trace.rng, []

    def text(shortest: int, longest: int) -> dict[str, str]:
        said = f"{words(rng, rng.randint(shortest, longest))} [{ROUND.decode()}]"
        return {"type": "text", "content": said}

    def answer(part: dict[str, Any], finish_reason: str) -> None:
        message = {"role": "assistant", "parts": [part]}
        content = {
            "gen_ai.system_instructions": _PROMPT,
            "gen_ai.tool.definitions": _TOOLS,
            "gen_ai.input.messages": json.dumps(history),
            "gen_ai.output.messages": json.dumps([message]),
        }
        truth.update(input_tokens=trace.call_model(finish_reason, content))
        history.append(message)

    for _ in range(rng.randint(2, 6)):
        history.append({"role": "user", "parts": [text(10, 60)]})
        for _ in range(rng.randint(0, 4)):
            tool, call_id = (
                rng.choice([*FAILURE_RATES]),
                f"call_{rng.randbytes(5).hex()}{ROUND.decode()}",
            )
            arguments = {"id": rng.randbytes(4).hex(), "why": words(rng, 4)}
            answer(
                {"type": "tool_call", "id": call_id, "name": tool, "arguments": arguments},
                "tool_calls",
            )
            error = rng.choice([*ERRORS]) if rng.random() < FAILURE_RATES[tool] else None
            result = error or _result(rng)
            trace.call_tool(tool, json.dumps(arguments), result, error, call_id=call_id)
            reply = {"type": "tool_call_response", "id": call_id, "response": result}
            history.append({"role": "tool", "parts": [reply]})
            truth.update(failed_steps=bool(error))
        answer(text(30, 200), "stop")
    trace.end(done=(done := rng.random() < 0.6))
    truth.update(completed=done, messages=1 + len(history))
    return trace.spans


def _result(rng: random.Random) -> str:
    """One in five has an e-mail address, so that redaction has work to do."""
    items = [
        {
            "item_id": rng.randrange(10**6),
            "date": f"2026-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}",
            "status": rng.choice(["available", "delayed", "delivered"]),
            "price": rng.randint(20, 900),
            "description": words(rng, 3),
        }
        for _ in range(rng.randint(1, 12))
    ]
    contact = f"{words(rng, 1)}@example.com" if rng.random() < 0.2 else None
    return json.dumps({"page": ROUND.decode(), "contact": contact, "items": items})
