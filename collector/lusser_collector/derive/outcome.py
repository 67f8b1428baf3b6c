"""How a run ended, and which verdict on it counts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

from lusser.rules import conventions
from lusser_collector.common.records import Verdict
from lusser_collector.derive.run import AssembledRun
from lusser_collector.derive.tree import Node
from lusser_collector.dialects import Invocation, Phase
from lusser_collector.dialects.failures import Fault, read_fault
from lusser_collector.dialects.values import boolean, number, text

_ENDINGS = ("completed", "stopped", "failed", "cancelled", "waiting", "running")


@dataclass(slots=True)
class Ending:
    outcome: str
    reason: str | None = None
    expires_at: float | None = None


def own_nodes(run: AssembledRun) -> list[Node[Any]]:
    """The spans that represent the whole run. They arrive only when the run ends or pauses."""
    if stated := [node for node in run.nodes if conventions.ENDING in node.span.attributes]:
        return stated  # These may be nested: a run can be resumed inside its own block.
    outermost = [node for node in run.agents if node.owner is None]
    if outermost and all(_under_an_agent(node) for node in (*run.steps, *run.model_calls)):
        return outermost
    roots = [node for node in run.nodes if node.span.parent_span_id is None]
    return roots or outermost


def _under_an_agent(node: Node[Any]) -> bool:
    owner = node.owner
    while owner and type(owner.meaning) is not Invocation:
        owner = owner.owner
    return owner is not None


def read_ending(run: AssembledRun, own: list[Node[Any]], *, step_waits: bool) -> Ending:
    if not own:
        fatal = _fatal_fault(run)
        return _ending_of(fatal) if fatal and not fatal.is_pause else Ending("running")
    last = max(own, key=lambda node: node.span.end_ns)
    attrs = last.span.attributes
    stated = attrs.get(conventions.ENDING)
    if stated in (None, "waiting") and _goes_on_after(run, last):
        return Ending("running")
    if stated in _ENDINGS:
        reason = text(attrs.get(conventions.REASON))
        return Ending(stated, reason, number(attrs.get(conventions.EXPIRES_AT)))
    fault = read_fault(last.span) or _fatal_fault(run) or _last_model_error(run, last)
    if fault and not fault.is_pause:
        return _ending_of(fault)
    return Ending("waiting" if fault or step_waits else "completed")


def _ending_of(fault: Fault) -> Ending:
    return Ending("cancelled" if fault.is_cancellation else "failed", str(fault).partition("\n")[0])


def _fatal_fault(run: AssembledRun) -> Fault | None:
    """An error or a pause that is not on the run's own span, and after which nothing went on."""
    for node in reversed(run.nodes):
        meaning = node.meaning
        if type(meaning) not in (Invocation, Phase) or not meaning.fault:
            continue
        if meaning.fatal or meaning.fault.is_pause:
            later = (call.span.start_ns > node.span.end_ns for call in run.model_calls[-1:])
            if not any(later) and _is_outside_tools(node):
                return cast(Fault, meaning.fault)
    return None


def _last_model_error(run: AssembledRun, last: Node[Any]) -> Fault | None:
    """The last model call's error. When streaming, frameworks leave it off the agent's span."""
    if not run.model_calls or not (final := run.model_calls[-1]).meaning.fault:
        return None
    if final.owner is not last or last.span.status_code:
        return None
    others = (*run.steps, *run.model_calls)
    went_on = any(node.span.end_ns > final.span.end_ns for node in others)
    return None if went_on else final.meaning.fault


def _is_outside_tools(node: Node[Any]) -> bool:
    """When an agent is used as a tool, its error ends that tool call and not the run."""
    owner = node.owner
    while owner and type(owner.meaning) is Invocation:
        owner = owner.owner
    return owner is None


def _goes_on_after(run: AssembledRun, last: Node[Any]) -> bool:
    """Whether work began after the last ending, as it does in a resumed run."""
    return any(
        node.span.start_ns > last.span.end_ns and not _under_an_agent(node)
        for node in (*run.steps[-1:], *run.model_calls[-1:])
    )


def reported_success(run: AssembledRun, own: list[Node[Any]]) -> bool | None:
    """The success that the run reported last, on its own span or on an enclosing one."""
    around = [node for node in run.nodes if node.owner is None and not node.is_work]
    for node in sorted([*own, *around], key=lambda node: -node.span.end_ns):
        if (stated := boolean(node.span.attributes.get(conventions.SUCCESS))) is not None:
            return stated
    return None


def effective_verdict(verdicts: Sequence[Verdict]) -> Verdict | None:
    withdrawn = {(v.source, v.judged_by, v.judged_at) for v in verdicts if v.success is None}
    return max(
        (v for v in verdicts if (v.source, v.judged_by, v.judged_at) not in withdrawn),
        key=lambda v: (v.source == "person", v.judged_at, not v.success, v.note or ""),
        default=None,
    )
