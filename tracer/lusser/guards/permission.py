"""The policy must grant the call. It reads the principal and the arguments, and nothing else."""

from lusser.context.call import Call
from lusser.context.outcomes import Outcome, failed


async def check(call: Call) -> Outcome | None:
    executor = call.run._executor
    if executor.policy is None:
        return None
    conditions = executor._granted(call.run._state.principal).get(call.name, [])
    if True in conditions:
        return None
    for condition in conditions:
        if callable(condition) and await call.driver.resolve(condition(call.for_a_rule())):
            return None
    what = "this tool with these arguments" if conditions else "this tool"
    return failed("permission_denied", f"You may not call {what}. Nothing ran.")
