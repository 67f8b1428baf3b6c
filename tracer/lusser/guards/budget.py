"""Hard stops. Every call is charged, even one that another guard refuses."""

from typing import Any

from lusser.budget import exceeds
from lusser.context.call import Call
from lusser.context.outcomes import Outcome, failed
from lusser.context.state import RunState
from lusser.errors import RunStopped
from lusser.rules import prices


async def check(call: Call) -> Outcome | None:
    """Number the step and charge for it, once."""
    if call.number:
        return None
    state = call.run._state
    require_open(state)
    spent = await state.charge(call.driver, {"steps": 1, "calls": 1})
    call.number = spent["steps"]
    if reason := spent["ended"] or limit_reached(state, spent):
        return await stop(call, reason)
    limit = state.budget.max_same_call
    if not call.polling and exceeds(state.memory.count_call(call.fingerprint), limit):
        return await stop(call, "max_same_call")
    return None


async def charge(call: Call, counter: str, limit: str) -> Outcome | None:
    """Charge for one more call or retry within a step."""
    state = call.run._state
    spent = await state.charge(call.driver, {counter: 1})
    return (
        await stop(call, limit) if exceeds(spent[counter], getattr(state.budget, limit)) else None
    )


def charge_model(
    state: RunState,
    model: str,
    provider: str | None,
    tokens: dict[str, Any],
    cost_usd: float | None,
    errored: bool,
) -> None:
    """The next call finds out whether this was too much."""
    total = (tokens["input_tokens"] or 0) + (tokens["output_tokens"] or 0)
    if cost_usd is None and state.budget.max_cost_usd is not None:  # Prices are slow to load.
        if errored and not total:
            cost_usd = 0
        elif None not in (tokens["input_tokens"], tokens["output_tokens"]):
            cost_usd = prices.cost_usd(model, provider=provider, **tokens)
    cost = {"cost_usd": cost_usd or 0, "unpriced": int(cost_usd is None)}
    state.spend({"turns": int(not errored), "tokens": total, **cost})


def limit_reached(state: RunState, spent: dict[str, Any]) -> str | None:
    budget, memory = state.budget, state.memory
    if exceeds(spent["calls"], budget.max_calls):
        return "max_calls"
    if exceeds(spent["turns"], budget.max_turns):
        return "max_turns"
    if exceeds(spent["tokens"], budget.max_tokens):
        return "max_tokens"
    if budget.max_cost_usd is not None and (
        spent["unpriced"] or spent["cost_usd"] > budget.max_cost_usd
    ):
        return "max_cost_usd"
    if memory.denials_in_a_row and exceeds(
        memory.denials_in_a_row + 1, budget.max_denials_in_a_row
    ):
        return "max_denials_in_a_row"
    if memory.failures_in_a_row and exceeds(
        memory.failures_in_a_row + 1, budget.max_failures_in_a_row
    ):
        return "max_failures_in_a_row"
    return "timeout" if state.time_left() <= 0 else None


def require_open(state: RunState) -> None:
    if state.ended:
        raise RunStopped(state.ended)


async def stop(call: Call, reason: str) -> Outcome:
    state = call.run._state
    await state.update(call.driver, state.end, reason)
    unpriced = reason == "max_cost_usd" and state.spent["unpriced"]
    why = ", as a model's price is unknown" if unpriced else ""
    return failed("budget_exceeded", f"The run was stopped by {reason}{why}.", stop=reason)
