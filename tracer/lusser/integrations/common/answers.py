"""Paused calls that the application answered itself, so that no tool hook sees them again."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from lusser.context.outcomes import Outcome, failed
from lusser.integrations.common.guard import BaseGuard, FrameworkTool
from lusser.integrations.common.pauses import Pauses
from lusser.integrations.common.proposal import FrameworkProposal, keeping_pause
from lusser.ledger.entries import UNUSED
from lusser.ledger.requests import ApprovalError
from lusser.runtime.drivers import AWAITING

Kind = Literal["success", "denied", "failed"]
_GONE = FrameworkTool(
    {}, {"needs_approval": True}
)  # stands for a tool that is not offered any more


@dataclass(frozen=True)
class Answer:
    """A call in the framework's history, and what the model is told came of it."""

    call_id: str
    tool: str
    arguments: Any
    text: str
    kind: Kind


async def record_answers(
    guard: BaseGuard, answers: Iterable[Answer], offers: Mapping[str, FrameworkTool]
) -> None:
    """End the step of each paused call that has been given a no, or a result from elsewhere."""
    run = guard._current_run()
    if run.state.lacks_history:
        answers = [*answers]
        answered = {answer.tool for answer in answers}
        if any(guard._tool(name, offers.get(name, _GONE))._uses_ledger for name in answered):
            with keeping_pause():
                await run.state.join(AWAITING)
    pauses = Pauses(run)
    for answer in answers if pauses.held() else ():
        asked = (answer.tool, answer.arguments, answer.call_id)
        key = pauses.key_of(answer.call_id, answer.tool, answer.arguments)
        if not pauses.step_of(key):
            continue
        proposal = FrameworkProposal(guard, AWAITING, *asked, offers.get(answer.tool, _GONE))
        await proposal.rate(None)
        entry = await proposal.entry()
        own = entry and entry.step == proposal.call.number
        if entry and own and entry.state == "unknown" and answer.kind == "success":
            await proposal.call.block(_settle, guard, entry.id, answer.text)
        if entry and (entry.state in UNUSED or (own and entry.state != "failed")):
            await proposal.decline(answer.text)  # The guards then answer from the ledger's entry.
        else:
            await proposal.end_as(_outcome(answer))


def _outcome(answer: Answer) -> Outcome:
    if answer.kind == "success":
        return Outcome("ok", answer.text)
    return failed("approval_rejected" if answer.kind == "denied" else "tool_error", answer.text)


def _settle(guard: BaseGuard, id: str, result: str) -> None:
    """A result shows that the effect happened. A failure would not show that it did not."""
    with suppress(ApprovalError):  # Only an approver with the tool's role may settle it.
        guard.approvals.settle(id, happened=True, by="the application", result=result)
