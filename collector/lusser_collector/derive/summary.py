"""The rows of `runs`."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime
from statistics import mode
from typing import Any

from lusser_collector.common import quick_json
from lusser_collector.common.records import Json, Verdict
from lusser_collector.derive import conversation
from lusser_collector.derive.flags import FLAGS
from lusser_collector.derive.outcome import (
    Ending,
    own_nodes,
    read_ending,
    reported_success,
    standing,
)
from lusser_collector.derive.run import Run
from lusser_collector.derive.steps import cut, expected_tools
from lusser_collector.derive.tree import Node, duration_known, start_known
from lusser_collector.dialects import read_labels

MAX_TEXT = 8000
MAX_REASON = 500


def run_row(run: Run, steps: list[Json], calls: list[Json], verdicts: Sequence[Verdict]) -> Json:
    own = own_nodes(run)
    labels = read_labels([node.span for node in own], [node.span for node in run.nodes])
    named = (node.meaning.agent for node in run.agents if node.meaning.agent and _is_main(node))
    last_span_at = max([node.span.end_ns for node in run.nodes]) // 1000
    ending = read_ending(run, own, steps)
    raised = {flag for step in steps for flag in step["flags"]}
    trace_ids = list(dict.fromkeys([node.span.trace_id for node in run.nodes]))
    stated = [step["confidence"] for step in steps if step["confidence"] is not None]
    failed = [step for step in steps if step["status"] == "failed"]
    first_failed = failed[0] if failed else {}
    models = [call["model"] for call in calls if call["model"]]
    # A request that failed was not billed, so its missing figures leave the totals known.
    billed = [call for call in calls if not call["error"] or call["input_tokens"] is not None]
    return {
        "run_id": run.run_id,
        "trace_id": trace_ids[0],
        "trace_ids": trace_ids,
        "agent": next(named, None) or labels.agent or labels.service,
        "version": labels.version,
        "task": labels.task,
        "conversation": labels.conversation,
        "principal": labels.principal,
        "attributes": quick_json.dumps(labels.attributes),
        "input": cut(conversation.request(run, own), MAX_TEXT),
        "output": cut(conversation.answer(run, own), MAX_TEXT),
        "model": mode(models) if models else None,
        "last_span_at": last_span_at,
        "expires_at": ending.expires_at and int(ending.expires_at * 1e6),
        "total_steps": len(steps),
        "total_latency_ms": _total_latency(steps),
        "flagged_steps": sum([bool(step["flags"]) for step in steps]),
        "low_confidence_steps": sum([step["low_confidence"] for step in steps]),
        "failed_steps": len(failed),
        "first_failed_step": first_failed.get("step"),
        "first_failed_tool": first_failed.get("tool"),
        "first_failure": first_failed.get("failure"),
        "lowest_confidence": min(stated, default=None),
        "total_model_calls": len(calls),
        "input_tokens": _total(billed, "input_tokens"),
        "output_tokens": _total(billed, "output_tokens"),
        "cost_usd": _total(billed, "cost_usd"),
        "expected_tools": expected_tools(run),
        "flags": [flag for flag in FLAGS if flag in raised],
        **_times(run, own),
        **_judgement(ending, reported_success(run, own), last_span_at, verdicts),
    }


def _is_main(node: Node[Any]) -> bool:
    """Not a sub-agent, unless the spans above it have no name to give."""
    return node.owner is None or getattr(node.owner.meaning, "agent", "") is None


def _total(rows: list[Json], column: str) -> float | None:
    values = [row[column] for row in rows]
    return None if not values or None in values else sum(values)


def _total_latency(steps: list[Json]) -> float | None:
    known = [step["latency_ms"] for step in steps if step["latency_ms"] is not None]
    return None if steps and not known else round(math.fsum(known), 6)


def _times(run: Run, own: list[Node[Any]]) -> Json:
    spans = [node.span for node in (*own, *run.steps, *run.model_calls)] or [run.nodes[0].span]
    start = min([span.start_ns for span in spans])
    lasted = (max([span.end_ns for span in spans]) - start) / 1e6
    return {
        "started_at": start // 1000 if start > 0 and start_known(spans[0]) else None,
        "duration_ms": lasted if own and duration_known(spans[0]) else None,
    }


def _judgement(
    ending: Ending, reported: bool | None, reported_at: int, verdicts: Sequence[Verdict]
) -> Json:
    report = None
    if reported is not None:
        report = Verdict("", reported, judged_at=datetime.fromtimestamp(reported_at / 1e6, UTC))
    verdict = standing([*verdicts, report] if report else verdicts) if verdicts else report
    outcome, reason = ending.outcome, ending.reason
    if verdict:
        outcome = "completed" if verdict.success else "failed"
        reason = None if verdict.success else verdict.note or reason
    claimed_done = ending.outcome == "completed" and reported is not False
    return {
        "outcome": outcome,
        "reason": cut(reason, MAX_REASON),
        "reported_success": reported,
        "verdict_source": verdict and verdict.source,
        "false_success": claimed_done and outcome == "failed",
    }
