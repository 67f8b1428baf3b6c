"""What a run was asked, and what it answered."""

from typing import Any

from lusser.rules import conventions
from lusser_collector.derive.run import AssembledRun
from lusser_collector.derive.tree import Node, overlap
from lusser_collector.dialects import Invocation
from lusser_collector.dialects.messages import Message
from lusser_collector.dialects.values import text


def request(run: AssembledRun, own: list[Node[Any]]) -> str | None:
    for node in own:
        if stated := text(node.span.attributes.get(conventions.INPUT)):
            return stated
    nodes: list[Node[Any]] = [*_outer_agents(run, 0), *run.model_calls[:1]]
    for node in nodes:
        if content := _last(node.meaning.input_messages(node.span), "user"):
            return content
    return None


def answer(run: AssembledRun, own: list[Node[Any]]) -> str | None:
    for node in sorted(own, key=lambda node: node.span.end_ns)[::-1]:
        if stated := text(node.span.attributes.get(conventions.OUTPUT)):
            return stated
    for node in reversed(_outer_agents(run, -1)):
        if content := _last(node.meaning.output_messages(node.span), "assistant"):
            return content
    if own and run.model_calls:
        last = run.model_calls[-1]
        messages = last.meaning.output_messages(last.span)
        if not any(message.requests for message in messages):
            return _last(messages, "assistant")
    return None


def _outer_agents(run: AssembledRun, call: int) -> list[Node[Invocation]]:
    """Frameworks often wrap one agent in two spans, of which only one has the messages.

    The inner one is a sub-agent, and is left out, if the given model call is outside it.
    """
    return [
        node
        for node in run.agents
        if not node.owner
        or (
            not node.owner.owner
            and (not run.model_calls or overlap(node.span, run.model_calls[call].span))
        )
    ][:4]


def _last(messages: list[Message], role: str) -> str | None:
    return next((each.text for each in reversed(messages) if each.role == role and each.text), None)
