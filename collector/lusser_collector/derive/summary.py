"""The rows of `runs`."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime
from statistics import mode
from typing import Any, TypedDict, TypeVar

from lusser.rules.flags import FLAGS
from lusser_collector.common import quick_json
from lusser_collector.common.records import Verdict
from lusser_collector.derive import conversation
from lusser_collector.derive.model_calls import ModelCallRow
from lusser_collector.derive.outcome import (
    Ending,
    effective_verdict,
    own_nodes,
    read_ending,
    reported_success,
)
from lusser_collector.derive.run import AssembledRun
from lusser_collector.derive.signals import Observed
from lusser_collector.derive.steps import StepRow, cut, expected_tools
from lusser_collector.derive.tree import Node, duration_known, start_known
from lusser_collector.dialects import Phase, read_labels

MAX_TEXT = 8000
MAX_REASON = 500

N = TypeVar("N", int, float)


class _Judgement(TypedDict):
    outcome: str
    reason: str | None
    reported_success: bool | None
    verdict_source: str | None
    false_success: bool


class RunRow(_Judgement):
    run_id: str
    trace_id: str
    trace_ids: list[str]
    agent: str | None
    version: str | None
    task: str | None
    conversation: str | None
    principal: str | None
    environment: str | None
    attributes: str
    input: str | None
    output: str | None
    model: str | None
    started_at: int | None
    duration_ms: float | None
    last_span_at: int
    expires_at: int | None
    total_steps: int
    total_latency_ms: float | None
    flagged_steps: int
    low_confidence_steps: int
    failed_steps: int
    first_failed_step: int | None
    first_failed_tool: str | None
    first_failure: str | None
    lowest_confidence: float | None
    total_model_calls: int
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    expected_tools: list[str] | None
    flags: list[str]
    signals: list[str]
    digest: bytes
    digest_names: str


def run_row(
    run: AssembledRun,
    steps: list[StepRow],
    calls: list[ModelCallRow],
    observed: Observed,
    verdicts: Sequence[Verdict],
) -> RunRow:
    own = own_nodes(run)
    labels = read_labels([node.span for node in own], [node.span for node in run.nodes])
    named = (node.meaning.agent for node in run.agents if node.meaning.agent and _is_main(node))
    last_span_at = max([node.span.end_ns for node in run.nodes]) // 1000
    ending = read_ending(run, own, step_waits=any(step["status"] == "waiting" for step in steps))
    started_at, duration_ms = _times(run, own)
    raised = {flag for step in steps for flag in step["flags"]}
    trace_ids = list(dict.fromkeys([node.span.trace_id for node in run.nodes]))
    stated = [step["confidence"] for step in steps if step["confidence"] is not None]
    failed = [step for step in steps if step["status"] == "failed"]
    models = [call["model"] for call in calls if call["model"]]
    # A request that failed was not billed, so its missing figures leave the totals known.
    billed = [call for call in calls if not call["error"] or call["input_tokens"] is not None]
    return {
        "run_id": run.run_id,
        "trace_id": trace_ids[0],
        "trace_ids": trace_ids,
        "agent": next(named, None) or labels.agent or _named_in_phase(run) or labels.service,
        "version": labels.version,
        "task": labels.task,
        "conversation": labels.conversation,
        "principal": labels.principal,
        "environment": labels.environment,
        "attributes": quick_json.dumps(labels.attributes).decode(),
        "input": cut(conversation.request(run, own), MAX_TEXT),
        "output": cut(conversation.answer(run, own), MAX_TEXT),
        "model": mode(models) if models else None,
        "started_at": started_at,
        "duration_ms": duration_ms,
        "last_span_at": last_span_at,
        "expires_at": None if ending.expires_at is None else int(ending.expires_at * 1e6),
        "total_steps": len(steps),
        "total_latency_ms": _total_latency(steps),
        "flagged_steps": sum([bool(step["flags"]) for step in steps]),
        "low_confidence_steps": sum([step["low_confidence"] for step in steps]),
        "failed_steps": len(failed),
        "first_failed_step": failed[0]["step"] if failed else None,
        "first_failed_tool": failed[0]["tool"] if failed else None,
        "first_failure": failed[0]["failure"] if failed else None,
        "lowest_confidence": min(stated, default=None),
        "total_model_calls": len(calls),
        "input_tokens": _total([call["input_tokens"] for call in billed]),
        "output_tokens": _total([call["output_tokens"] for call in billed]),
        "cost_usd": _total([call["cost_usd"] for call in billed]),
        "expected_tools": expected_tools(run),
        "flags": [flag for flag in FLAGS if flag in raised],
        "signals": observed.signals,
        "digest": observed.digest.data,
        "digest_names": observed.digest.names,
        **_judgement(ending, reported_success(run, own), last_span_at, verdicts),
    }


def _is_main(node: Node[Any]) -> bool:
    """True for an outermost agent, and for one directly inside an unnamed agent."""
    return node.owner is None or getattr(node.owner.meaning, "agent", "") is None


def _named_in_phase(run: AssembledRun) -> str | None:
    phases = (node.meaning for node in run.nodes if type(node.meaning) is Phase)
    return next((phase.agent for phase in phases if phase.agent), None)


def _total(values: list[N | None]) -> N | None:
    """Unknown if any part is."""
    return None if not values or None in values else sum(filter(None, values))


def _total_latency(steps: list[StepRow]) -> float | None:
    known = [step["latency_ms"] for step in steps if step["latency_ms"] is not None]
    return None if steps and not known else round(math.fsum(known), 6)


def _times(run: AssembledRun, own: list[Node[Any]]) -> tuple[int | None, float | None]:
    spans = [node.span for node in (*own, *run.steps, *run.model_calls)] or [run.nodes[0].span]
    start = min([span.start_ns for span in spans])
    lasted = (max([span.end_ns for span in spans]) - start) / 1e6
    started_at = start // 1000 if start > 0 and start_known(spans[0]) else None
    return started_at, lasted if own and duration_known(spans[0]) else None


def _judgement(
    ending: Ending, reported: bool | None, reported_at: int, verdicts: Sequence[Verdict]
) -> _Judgement:
    report = None
    if reported is not None:
        report = Verdict("", reported, judged_at=datetime.fromtimestamp(reported_at / 1e6, UTC))
    verdict = effective_verdict([*verdicts, report] if report else verdicts) if verdicts else report
    outcome, reason = ending.outcome, ending.reason
    if verdict:
        outcome = "completed" if verdict.success else "failed"
        reason = None if verdict.success else verdict.note or reason
    claimed_done = ending.outcome == "completed" and reported is not False
    return {
        "outcome": outcome,
        "reason": cut(reason, MAX_REASON),
        "reported_success": reported,
        "verdict_source": verdict.source if verdict else None,
        "false_success": claimed_done and outcome == "failed",
    }
