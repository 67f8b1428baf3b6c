"""Sorts one run's spans into agents, steps and model calls."""

from dataclasses import dataclass
from typing import Any

from lusser_collector.common.records import Span
from lusser_collector.derive.inferred_steps import with_inferred_steps
from lusser_collector.derive.merge_models import merge_model_calls
from lusser_collector.derive.merge_tools import merge_tool_calls
from lusser_collector.derive.retries import join_retries
from lusser_collector.derive.tree import ModelNode, Node, ToolNode
from lusser_collector.dialects import Invocation, ModelCall, Phase, ToolCall
from lusser_collector.dialects.meaning import MessageReader
from lusser_collector.dialects.messages import Message


@dataclass(slots=True)
class AssembledRun:
    run_id: str
    nodes: list[Node[Any]]
    agents: list[Node[Invocation]]
    steps: list[ToolNode]  # each counted once, in order
    model_calls: list[ModelNode]  # each counted once, in order

    @property
    def is_lone_call(self) -> bool:
        """Whether the run is just one model call, and so may duplicate a call in another trace."""
        if self.steps or self.agents or len(self.model_calls) != 1:
            return False
        span = self.model_calls[0].span
        return span.parent_span_id is None and span.trace_id == self.run_id


def assemble(run_id: str, nodes: list[Node[Any]]) -> AssembledRun | None:
    """None if the spans hold no agent, tool call or model call."""
    agents = [node for node in nodes if type(node.meaning) is Invocation]
    tools = [node for node in nodes if type(node.meaning) is ToolCall]
    models = [node for node in nodes if type(node.meaning) is ModelCall]
    if not (agents or tools or models):
        return None
    for node in nodes:
        phase, around = node.meaning, node.owner and node.owner.meaning
        if type(phase) is Phase and phase.fails_call and type(around) is ToolCall:
            around.fault = phase.fault or around.fault
    models = merge_model_calls(models)
    for call in models:
        model = call.meaning
        model.input_messages, model.output_messages = (
            _cached(model.input_messages),
            _cached(model.output_messages),
        )
    steps = with_inferred_steps(join_retries(merge_tool_calls(tools), models), models)
    # A step without a result is waiting if no model call follows it.
    for step in reversed(steps if models else ()):
        if step.span.start_ns < models[-1].span.start_ns:
            break
        step.meaning.waiting |= step.meaning.may_wait
    return AssembledRun(run_id, nodes, agents, steps, models)


def _cached(read: MessageReader) -> MessageReader:
    """Steps, messages and the run's input all need a call's messages, which are slow to read."""
    kept: list[Message] | None = None

    def remembered(span: Span) -> list[Message]:
        nonlocal kept
        kept = read(span) if kept is None else kept
        return kept

    return remembered
