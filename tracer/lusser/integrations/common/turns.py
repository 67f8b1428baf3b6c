"""A run's conversation, input and output, as its framework gives them.

What the application gave `guard.run` or `run.finish` comes first.
"""

from typing import Any

from lusser.context.call import Call
from lusser.context.run import RunContext
from lusser.redaction import Redactor
from lusser.rules import conventions as names
from lusser.runtime.scope import enclosing_call
from lusser.telemetry.messages import read_messages


def begin_turn(run: RunContext, conversation: object, request: str | None) -> None:
    if _is_sub_agent(run):
        return
    thread = None if conversation in (None, "") else str(conversation)
    run.state.add_labels(conversation=thread, guarded=True)
    if request and not (run.state.spent["steps"] or run.state.spent["turns"]):
        run.recorder.turn.setdefault(names.INPUT, request)


def end_turn(run: RunContext, answer: Any) -> None:
    if not _is_sub_agent(run) and answer is not None:
        run.recorder.turn[names.OUTPUT] = answer


def last_request(messages: list[Any]) -> str | None:
    """The text of the user's last message."""
    for message in reversed(read_messages(messages, "user")):
        if message["role"] == "user":
            texts = [part["content"] for part in message["parts"] if part["type"] == "text"]
            return "\n".join(text for text in texts if isinstance(text, str))
    return None


def hide_in_turn(run: RunContext, redactor: Redactor) -> None:
    """For the secret arguments of a call that no recorded model call holds."""
    run.recorder.turn_redactor = run.recorder.turn_redactor.joined(redactor)


def _is_sub_agent(run: RunContext) -> bool:
    call = enclosing_call()
    return isinstance(call, Call) and call.run.state is run.state
