"""Tool calling for a model that was not trained for it: a worked example, and JSON."""

import json
import re
from typing import Any

from lusser.agent import Reply, ToolCall

Json = dict[str, Any]
CALL_OPENING = '{"name": "'
_RULES = (
    "You act by calling tools. To call one, answer with JSON only. "
    'When the request has been carried out, answer "Done."\nTools:\n'
)
# Another trade's, so that it favours none of the real tools.
_EXAMPLE_TOOLS = [
    ("book_table", 'guests: integer, area: "inside" | "terrace"', "Book a table."),
    ("find_booking", "surname: string", "Find a guest's booking."),
    ("drop_booking", "booking_id: string", "Remove a booking."),
]
_EXAMPLE: list[str | tuple[str, Json, float]] = [
    "A table for four on the patio, please.",
    ("book_table", {"guests": 4, "area": "patio"}, 0.4),
    'Error: area: must be one of "inside", "terrace"',
    ("book_table", {"guests": 4, "area": "terrace"}, 0.8),
    "Result: Booked.",
    "Done.",
    "Remove my booking. My name is Okafor.",
    ("find_booking", {"surname": "Okafor"}, 0.7),
    'Result: {"booking_id": "B-77"}',
    ("drop_booking", {"booking_id": "B-77"}, 0.9),
    "Result: Removed.",
    "Done.",
]


def prefix(tools: list[Json]) -> str:
    """What all requests with these tools begin with."""
    functions = [tool["function"] for tool in tools]
    states = "confidence" in functions[0]["parameters"]["properties"]
    extra = ", confidence: number" if states else ""
    rules = _RULES
    if states:
        meaning = functions[0]["parameters"]["properties"]["confidence"]["description"]
        rules = f"confidence: {meaning}\n{rules}"
    shown = [f"{name}({takes}{extra}): {does}" for name, takes, does in _EXAMPLE_TOOLS]
    text = _turn("system", rules + "\n".join(shown))
    for at, said in enumerate(_EXAMPLE):
        if isinstance(said, tuple):
            said = _call(said[0], json.dumps(said[1] | ({"confidence": said[2]} if states else {})))
        text += _turn("assistant" if at % 2 else "user", said)
    return text + _turn("system", rules + "\n".join(map(_signature, functions)))


def conversation(messages: list[Json]) -> str:
    """Until a call has succeeded the answer is opened as a call, as `tool_choice` would have it."""
    text = ""
    for message in messages:
        if message["role"] == "tool":
            said = _result(message["content"])
            text += _turn("user", said)
        elif calls := message.get("tool_calls"):
            text += _turn("assistant", _call(**calls[0]["function"]))
        else:
            text += _turn(message["role"], said := message["content"])
    return f"{text}<|im_start|>assistant\n{'' if said.startswith('Result:') else CALL_OPENING}"


def reply(prompt: str, made: Json) -> Reply:
    opening = CALL_OPENING if prompt.endswith(CALL_OPENING) else ""
    text = opening + "".join(token for token, _ in made["tokens"])
    return Reply(
        None if text.startswith("{") else text,
        [_read_call(text)] if text.startswith("{") else [],
        cut_off=not made["ended"],
        logprobs=[(opening, 0.0), *made["tokens"]],
        input_tokens=made["read"],
        output_tokens=len(made["tokens"]),
    )


def _read_call(text: str) -> ToolCall:
    """Nothing is mended: what is not the arguments' JSON is passed on for the guards to refuse."""
    name = re.match(r'\{"name": "([^"]*)"', text)
    rest = text[name.end() :] if name else text
    arguments = re.fullmatch(r', "arguments": (.*)\}\s*', rest, re.DOTALL)
    return ToolCall(
        name[1] if name else "", arguments[1] if arguments else "{" + rest.lstrip(", {")
    )


def _turn(role: str, text: str) -> str:
    return f"<|im_start|>{role}\n{text}<|im_end|>\n"


def _call(name: str, arguments: str) -> str:
    return f'{CALL_OPENING}{name}", "arguments": {arguments}}}'


def _result(observation: str) -> str:
    if not observation.startswith('{"error"'):
        return f"Result: {observation}"
    failure = json.loads(observation)
    return f"Error: {'; '.join(failure.get('faults') or [failure['message']])}"


def _signature(function: Json) -> str:
    takes = [
        f"{name}: {' | '.join(map(json.dumps, part.get('enum', ()))) or part['type']}"
        for name, part in function["parameters"]["properties"].items()
    ]
    return f"{function['name']}({', '.join(takes)}): {function['description']}"
