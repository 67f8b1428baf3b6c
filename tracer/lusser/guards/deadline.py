"""Nothing starts once the time is up."""

from lusser.context.call import Call
from lusser.context.outcomes import Outcome, failed
from lusser.guards import budget


async def check(call: Call) -> Outcome | None:
    """A continued step passes here, because it may only need to be replayed."""
    return None if call.same_step else await check_again(call)


async def check_again(call: Call) -> Outcome | None:
    state = call.run.state
    # A call within `max_calls` may still run after a parallel call has exceeded that limit.
    if state.ended not in (None, "max_calls"):
        return await budget.stop(call, str(state.ended))
    if call.run.state.nearest_deadline() > 0:
        return None
    if state.time_left() <= 0:
        return await budget.stop(call, "timeout")
    return failed("timeout", "The time allowed for this work is up. Nothing ran.")
