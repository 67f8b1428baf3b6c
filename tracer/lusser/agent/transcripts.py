"""Hides a conversation's secrets in what the loop records beside its messages."""

from collections.abc import Sequence

from lusser.agent.replies import Message, as_object
from lusser.context.run import RunContext
from lusser.redaction import Redactor


def redactor_for(run: RunContext, messages: Sequence[Message]) -> Redactor:
    """It also removes the sensitive arguments of every call so far, which a model may echo."""
    tools = [*run.tools.values()]
    tools += [inner for tool in tools for inner in tool._reaches.values()]
    calls = [call["function"] for said in messages for call in said.get("tool_calls") or ()]
    arguments = [as_object(call["arguments"]) for call in calls]
    return run.recorder.redactor.hiding(arguments, {n for tool in tools for n in tool.sensitive})
