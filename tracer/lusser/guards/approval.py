"""A call that needs approval runs only as a person approved it."""

from collections.abc import Callable
from functools import partial

from lusser.approvals import Approval, Decision
from lusser.context.call import Call
from lusser.context.evidence import EVIDENCE, Rating
from lusser.context.outcomes import Outcome, failed, waiting
from lusser.guards import budget
from lusser.ledger import LedgerError, requests
from lusser.ledger.entries import CLAIMED, Entry
from lusser.policy import as_principal
from lusser.runtime.callbacks import notify
from lusser.util import clock


async def check(call: Call) -> Outcome | None:
    executor, state = call.run.executor, call.run.state
    if state.replay and call.name not in state.replay.live:  # The tool will not run.
        return None
    if not await _is_needed(call):
        return None
    if state.ended:  # A parallel call ended the run, so nobody should be asked.
        return await budget.stop(call, state.ended)
    ledger = await state.join(call.driver)
    if call.proposal.pinned:
        entry = await call.block(requests.get, ledger, call.proposal.pinned.id)
    else:
        why = Rating(call.confidence, call.signals).note()
        wanted = call.entry(expires_at=clock.now() + call.tool.approval_timeout, note=why)
        state.asked.add(wanted.digest)
        call.in_ledger = True
        entry = await call.block(requests.request, ledger, wanted, call.same_step)
        if entry is wanted and executor.on_request:
            await notify(call.driver, executor.on_request, Approval._of(entry))
            entry = await call.block(requests.get, ledger, entry.id)
    call.approval_id = entry.id
    if call.confidence_source == EVIDENCE and entry.confidence is not None:
        # The step keeps the reasons for which a person was asked, whatever was heard since.
        call.rate(Rating.from_note(entry.confidence, entry.note), EVIDENCE)
    if entry.state == "pending" and (approver := call.run.framework_approver or executor.approver):
        try:
            await _ask(call, entry, approver)
        except Exception as error:
            if call.answers_pause and isinstance(error, LedgerError):
                raise  # The request stays open, as the answer will be given again.
            return await _close_unanswered(call, entry, error)
        entry = await call.block(requests.get, ledger, entry.id)
    # If another process has already started the call, the claim guard finds that out.
    return None if entry.state in ("approved", *CLAIMED) else refusal(entry)


def refusal(entry: Entry) -> Outcome:
    match entry.state:
        case "pending":
            return waiting(
                "This call waits for a person's approval, and has not run. "
                "Do not repeat it: tell the user that it is waiting."
            )
        case "expired":
            return failed("approval_expired", "The request for approval expired. Nothing ran.")
        case "failed":
            why = f" {entry.note}" if entry.note else ""
            return failed("tool_error", f"This call was tried, and failed.{why}")
        case _:
            why = f" The reason given: {entry.reason}" if entry.reason else ""
            return failed("approval_rejected", f"This call was not approved. Nothing ran.{why}")


async def _is_needed(call: Call) -> bool:
    # A call that needed approval once always needs it, even if repeated with more confidence.
    if call.proposal.pinned or call.digest in call.run.state.asked:
        return True
    if call.tool.approve_low_confidence and call.low_confidence:
        return True
    rule = call.tool.needs_approval
    if not callable(rule):
        return rule
    answer = await call.driver.resolve(rule(call.fresh_arguments()))
    return answer is None or bool(answer)  # None is a forgotten `return`, not a no.


async def _ask(call: Call, entry: Entry, approver: Callable[[Approval], object]) -> None:
    executor, state = call.run.executor, call.run.state
    with state.stopwatch.paused():
        answer = await call.driver.consult(approver, Approval._of(entry))
    if answer is None:
        return
    decision = Decision(answer) if isinstance(answer, bool) else answer
    if not isinstance(decision, Decision) or not isinstance(decision.approved, bool):
        raise TypeError("An approver must answer True, False, None or a Decision.")
    decide = partial(requests.decide, state.ledger(), entry.id, decision.approved)
    try:
        await call.block(decide, as_principal(decision.by), decision.reason)
    except requests.AlreadyClosed:
        return  # The request was decided elsewhere or has expired, and that result stays.
    await executor.approvals._announce(call.driver, entry.id)


async def _close_unanswered(call: Call, entry: Entry, error: Exception) -> Outcome:
    """Withdraw the request, because the approver raised or was not allowed to decide."""
    not_theirs = isinstance(error, requests.ApprovalError)
    note = str(error) if not_theirs else "The approver gave no usable answer."
    await call.block(requests.withdraw, call.run.state.ledger(), entry.id, note)
    if not not_theirs:
        raise error
    return failed("approval_rejected", "This call was not approved. Nothing ran.", error=error)
