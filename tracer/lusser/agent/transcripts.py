"""The conversation as a model call's span tells it: what is new, redacted and bounded."""

import json
from collections.abc import Sequence
from typing import Any

from lusser import conventions as names
from lusser.agent.replies import Message, Reply, as_message, as_object
from lusser.calls.recorder import LONGEST_NAME, LONGEST_RESULT, LONGEST_TEXT
from lusser.calls.trouble import report
from lusser.redaction import Redactor
from lusser.runs import Run

MOST_MESSAGES = 20


def redactor_for(run: Run, messages: Sequence[Message]) -> Redactor:
    """It also removes the sensitive arguments of every call so far, which a model may echo."""
    tools = [*run._executor.tools.values()]
    tools += [inner for tool in tools for inner in tool._reaches.values()]
    calls = [call["function"] for said in messages for call in said.get("tool_calls") or ()]
    arguments = [as_object(call["arguments"]) for call in calls]
    return run._recorder.redactor.hiding(arguments, {n for tool in tools for n in tool.sensitive})


def attributes(
    run: Run, messages: list[Message], new: Sequence[Message], reply: Reply
) -> dict[str, str]:
    """Calls are left to their steps. Of a long history, its start and its end are kept."""
    if not run._recorder._content:
        return {}
    try:
        answer = as_message(reply)
        redactor = redactor_for(run, [*messages, answer])
        asked = [*new[:1], *new[1:][1 - MOST_MESSAGES :]]
        told = {names.INPUT_MESSAGES: asked, names.OUTPUT_MESSAGES: [answer] if reply.text else []}
        return {
            name: json.dumps([_told(message, redactor) for message in said], ensure_ascii=False)
            for name, said in told.items()
            if said
        }
    except Exception as error:
        report("The messages of a model call were not recorded", error)
        return {}


def _told(message: Message, redactor: Redactor) -> dict[str, Any]:
    content = message.get("content") or ""
    if message["role"] == "tool":
        part = {
            "type": "tool_call_response",
            "id": redactor.preview(message["tool_call_id"], LONGEST_NAME),
            "response": redactor.preview(content, LONGEST_RESULT),
        }
    else:
        part = {"type": "text", "content": redactor.preview(content, LONGEST_TEXT)}
    return {"role": message["role"], "parts": [part]}
