"""Hard stops. Every call is charged, even one that another guard refuses."""

from typing import Any

from lusser.budget import exceeds
from lusser.context.call import Call
from lusser.context.outcomes import Outcome, failed
from lusser.context.state import RunState


async def check(call: Call) -> Outcome | None:
    """Number the step and charge for it, once."""
    if call.number:
        return None
    state = call.run.state
    state.require_not_ended()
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
    state = call.run.state
    spent = await state.charge(call.driver, {counter: 1})
    return (
        await stop(call, limit) if exceeds(spent[counter], getattr(state.budget, limit)) else None
    )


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


async def stop(call: Call, reason: str) -> Outcome:
    state = call.run.state
    await state.end(call.driver, reason)
    unpriced = reason == "max_cost_usd" and state.spent["unpriced"]
    why = ", as a model's price is unknown" if unpriced else ""
    return failed("budget_exceeded", f"The run was stopped by {reason}{why}.", stop=reason)
