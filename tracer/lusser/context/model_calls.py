"""Records a request to a model, and charges it to the run's budget."""

from collections.abc import Mapping
from typing import Any

from lusser.context.run import RunContext
from lusser.errors import checked_number
from lusser.rules import conventions as names
from lusser.rules import prices
from lusser.runtime.drivers import BLOCKING, run_blocking
from lusser.telemetry.transcript import ModelContent
from lusser.util import clock

TOKEN_KINDS = {
    "input_tokens": names.INPUT_TOKENS,
    "output_tokens": names.OUTPUT_TOKENS,
    "cache_read_tokens": names.CACHE_READ_TOKENS,
    "cache_write_tokens": names.CACHE_WRITE_TOKENS,
    "cache_write_1h_tokens": names.CACHE_WRITE_1H_TOKENS,
}


def record_model(
    run: RunContext,
    model: str,
    content: ModelContent,
    *,
    latency_ms: float | None = None,
    error: str | BaseException | None = None,
    provider: str | None = None,
    finish_reason: str | None = None,
    cost_usd: float | None = None,
    more: Mapping[str, Any] | None = None,
    ended_ns: int | None = None,
    **counts: Any,
) -> None:
    """`counts` are named in `TOKEN_KINDS`. The run's next call finds out if the budget is spent."""
    state = run.state
    state.require_entered()
    latency_ms = checked_number("latency_ms", latency_ms)
    tokens: dict[str, Any] = {kind: _count(kind, counts.get(kind)) for kind in TOKEN_KINDS}
    attributes = {attribute: tokens[kind] for kind, attribute in TOKEN_KINDS.items()} | {
        names.PROVIDER: provider,
        names.FINISH_REASONS: None if finish_reason is None else [str(finish_reason)],
        names.COST: checked_number("cost_usd", cost_usd),
        **(more or {}),
    }
    ended_ns, parent = ended_ns or clock.now_ns(), run.span_parent()
    run.recorder.model_call(model, attributes, latency_ms, error, content, ended_ns, parent)
    state.stopwatch.wake(busy_for=(latency_ms or 0) / 1000)

    total = (tokens["input_tokens"] or 0) + (tokens["output_tokens"] or 0)
    if cost_usd is None and state.budget.max_cost_usd is not None:  # Prices are slow to load.
        if error is not None and not total:
            cost_usd = 0
        elif None not in (tokens["input_tokens"], tokens["output_tokens"]):
            cost_usd = prices.cost_usd(model, provider=provider, **tokens)
    cost = {"cost_usd": cost_usd or 0, "unpriced": int(cost_usd is None)}
    state.spend({"turns": int(error is None), "tokens": total, **cost})
    run_blocking(state.saved(BLOCKING))


def _count(name: str, value: int | None) -> int | None:
    number = checked_number(name, value, most=2**53)
    return None if number is None else int(number)
