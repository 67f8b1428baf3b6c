"""The policy must grant the call. It reads the principal and the arguments, and nothing else."""

from lusser.context.call import Call
from lusser.context.outcomes import Outcome, failed


async def check(call: Call) -> Outcome | None:
    if not call.run.has_policy:
        return None
    conditions = call.run.granted().get(call.name, [])
    if True in conditions:
        return None
    for condition in conditions:
        if callable(condition) and await call.driver.resolve(condition(call.fresh_arguments())):
            return None
    what = "this tool with these arguments" if conditions else "this tool"
    return failed("permission_denied", f"You may not call {what}. Nothing ran.")
