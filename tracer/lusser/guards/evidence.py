"""Gives a call its confidence, for `Executor(confidence="evidence")`. It refuses nothing."""

from lusser.context.call import Call
from lusser.context.evidence import EVIDENCE


async def check(call: Call) -> None:
    evidence, asked = call.run.evidence, call.proposal
    if evidence and asked.confidence is None and not (asked.confidence_source or asked.pinned):
        rating = evidence.rate(call.name, call.arguments.given, call.run.state.memory.heard)
        call.rate(rating, EVIDENCE)
