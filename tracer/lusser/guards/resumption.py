"""A call that waited, or that was made before the run was resumed, is still the same step."""

from lusser.context.call import Call
from lusser.context.outcomes import Outcome, failed
from lusser.guards.validation import NOT_AS_APPROVED


async def check(call: Call) -> Outcome | None:
    state, digest = call.run.state, call.digest
    if call.proposal.pinned and call.proposal.pinned.digest != digest:
        return failed("invalid_arguments", NOT_AS_APPROVED)
    if call.tool._once or state.lacks_history:
        await state.join(call.driver)
    call.in_ledger = call.tool._once or digest in state.asked
    try:
        state.unrepeated.remove(digest)  # atomic, so only one of parallel calls succeeds
        call.resumed = True
    except KeyError:
        pass
    if call.resumed or (digest in state.steps and (digest in state.waiting or state.ended)):
        call.same_step, call.number = True, call.number or state.steps[digest]
    return None
