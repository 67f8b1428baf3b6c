"""The rows of `model_calls`."""

from bisect import bisect_left
from collections import defaultdict
from typing import TypedDict

from lusser.rules import conventions
from lusser.rules.prices import cost_usd
from lusser_collector.derive.merge_models import is_same, match_keys
from lusser_collector.derive.run import AssembledRun
from lusser_collector.derive.tree import ModelNode, duration_ms, scope_of, started_at
from lusser_collector.dialects.values import number


class ModelCallRow(TypedDict):
    run_id: str
    trace_id: str
    span_id: str
    started_at: int | None
    model: str | None
    latency_ms: float | None
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    finish_reason: str | None
    error: str | None
    cached_input_tokens: int | None
    steps_before: int
    response_id: str | None
    is_lone: bool
    instrumentor: str


def without_duplicates(runs: list[AssembledRun]) -> list[AssembledRun]:
    """Leaves out each trace that only repeats a model call of another."""
    lone: dict[object, dict[object, list[AssembledRun]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        if run.is_lone_call:
            for key in match_keys(run.model_calls[0].meaning):
                lone[key][scope_of(run.model_calls[0].span)].append(run)
    if not lone:
        return runs
    duplicates = {
        duplicate.run_id
        for run in runs
        for call in run.model_calls
        for key in match_keys(call.meaning)
        for scope, others in lone.get(key, {}).items()
        if scope != scope_of(call.span)
        for duplicate in others
        if is_same(call, duplicate.model_calls[0]) and _rank(run) > _rank(duplicate)
    }
    return [run for run in runs if run.run_id not in duplicates]


def _rank(run: AssembledRun) -> tuple[bool, bool, str]:
    """Of two traces of one request, the higher stays. No rank depends on the order of arrival."""
    call = run.model_calls[0]
    return not run.is_lone_call, bool(call.meaning.input_tokens), str(scope_of(call.span))


def model_call_rows(run: AssembledRun) -> list[ModelCallRow]:
    step_starts = sorted([step.span.start_ns for step in run.steps])
    lone = run.is_lone_call
    return [
        _row(run.run_id, call, bisect_left(step_starts, call.span.start_ns), lone)
        for call in run.model_calls
    ]


def _row(run_id: str, node: ModelNode, steps_before: int, lone: bool) -> ModelCallRow:
    span, call, began = node.span, node.meaning, started_at(node.span)
    input_tokens, output_tokens = call.input_tokens, call.output_tokens
    cached = call.cached_tokens
    if input_tokens is not None and cached > input_tokens:  # Anthropic counts these apart.
        input_tokens += cached
    elif input_tokens == 0 and not output_tokens:  # Frameworks write 0 for unknown usage.
        input_tokens = output_tokens = None
    cost = number(span.attributes.get(conventions.COST))
    if cost is None and call.model:
        cost = cost_usd(
            call.model,
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            cache_read_tokens=call.cache_read_tokens,
            cache_write_tokens=call.cache_write_tokens,
            cache_write_1h_tokens=call.cache_write_1h_tokens,
            provider=call.provider,
            at=began and began / 1e6,
        )
    return {
        "run_id": run_id,
        "trace_id": span.trace_id,
        "span_id": span.span_id,
        "started_at": began,
        "model": call.model,
        "latency_ms": duration_ms(span),
        "input_tokens": input_tokens,
        "output_tokens": output_tokens,
        "cost_usd": cost,
        "finish_reason": call.finish_reason,
        "error": str(call.fault) if call.fault else None,
        "cached_input_tokens": call.cache_read_tokens,
        "steps_before": steps_before,
        "response_id": call.response_id,
        "is_lone": lone,
        "instrumentor": str(scope_of(span)),
    }
