"""Repetition without progress is refused."""

from lusser.context.call import Call
from lusser.context.outcomes import Outcome, failed


async def check(call: Call) -> Outcome | None:
    if not is_loop(call):
        return None
    return failed(
        "loop",
        "You have made this exact call twice, and learned nothing new since. It was not run again. "
        "Try another way: other arguments, another tool, or an answer from what you know.",
    )


def is_loop(call: Call) -> bool:
    if not (call.same_step or call.polling):
        call.looping = call.run.state.memory.is_loop(call.fingerprint)
    return call.looping
