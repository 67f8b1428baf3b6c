"""An effect happens once.

The default key is the run, the tool and the validated arguments. A repeat gets the stored result in
its JSON form, where bytes that are not text are a data URL. Arguments that are written the same way
in the same run never have a second effect, even if the tool's defaults have changed.

A field that a `default_factory` fills, such as a uuid, is no part of the call, and the approver
does not see it. Whatever else the types compute is part of the call. If that differs after
approval, the call is refused, and so is a retry or a fallback.
"""

import json
import time
from collections.abc import Callable
from uuid import NAMESPACE_OID, UUID, uuid5

from lusser.context.call import Call
from lusser.context.outcomes import Outcome, failed, waiting
from lusser.guards import approval
from lusser.ledger import claims, requests
from lusser.ledger.entries import Entry

LONGEST_WAIT_SECONDS = 30.0  # for the same call to finish in another thread or process
UNKNOWN = (
    "It is not known whether this call had its effect. Do not make it again: "
    "a person has to find out. Tell the user so."
)


async def check(call: Call) -> Outcome | None:
    """Answer from the ledger, where it can, before anyone is asked for approval."""
    state = call.run.state
    if call.tool._once:
        call.key = await _key(call)
    if call.key or call.same_step:
        wanted = call.entry()

        def find() -> Entry | None:
            if call.proposal.pinned and call.proposal.pinned.state == "failed":
                return call.proposal.pinned
            return claims.find_obstacle(state.ledger(), wanted, call.same_step)

        if outcome := await _wait_until_free(call, wanted, find):
            return outcome
    if call.same_step:
        state.require_not_ended()
    return None


async def claim(call: Call) -> Outcome | None:
    wanted = call.entry()
    claim = claims.Claim(call.run.state.ledger(), wanted, call.approval_id)
    try:
        outcome = await _wait_until_free(call, wanted, claim.take)
    except BaseException:  # a timeout or a cancellation, after which the claim may still commit
        claim.abandon()
        raise
    call.claim = None if outcome else claim
    return outcome


async def _key(call: Call) -> str:
    if call.tool.idempotency_key is None:
        return str(uuid5(NAMESPACE_OID, json.dumps([call.run.state.run_id, call.digest])))
    key = await call.driver.resolve(call.tool.idempotency_key(call.fresh_arguments()))
    if not isinstance(key, str | int | UUID) or isinstance(key, bool) or key == "":
        raise TypeError("idempotency_key must answer with text that is not empty.")
    return str(key)


async def _wait_until_free(
    call: Call, wanted: Entry, look: Callable[[], Entry | None]
) -> Outcome | None:
    """Poll while a running call blocks this one. None if nothing blocks it, else its outcome."""
    give_up, interval = time.monotonic() + LONGEST_WAIT_SECONDS, 0.005
    while obstacle := await call.block(look):
        if obstacle.state == "done" and wanted.digest in call.run.state.asked:
            await call.block(requests.supersede, call.run.state.ledger(), wanted, obstacle)
        if obstacle.key and obstacle.key == wanted.key and _conflicts(obstacle, wanted):
            return failed(
                "idempotency_conflict",
                "This was already asked for, with other arguments or by someone else. Nothing ran.",
            )
        if (
            obstacle.state != "running"
            or time.monotonic() > give_up
            or call.run.state.nearest_deadline() <= 0
        ):
            return _answer(call, wanted, obstacle)
        await call.driver.sleep(interval)
        interval = min(interval * 2, 0.25)
    return None


def _conflicts(holder: Entry, wanted: Entry) -> bool:
    return (holder.digest, holder.principal) != (wanted.digest, wanted.principal)


def _answer(call: Call, wanted: Entry, obstacle: Entry) -> Outcome:
    ours = (obstacle.run_id, obstacle.digest) == (wanted.run_id, wanted.digest)
    if obstacle.state == "done":
        if ours and obstacle.expires_at is not None:
            call.approval_id = obstacle.id
        value = json.loads(obstacle.result or "null")
        return Outcome("ok", value, replayed=True, fallback=bool(obstacle.fallback))
    call.approval_id = obstacle.id
    if obstacle.state == "running":
        return waiting("An earlier call to this tool is still running. Nothing was done again.")
    if obstacle.state != "unknown":
        return approval.refusal(obstacle)
    if ours and call.same_step and obstacle.step == call.number:
        return failed("outcome_unknown", UNKNOWN)
    return waiting(
        "An earlier call to this tool may or may not have had its effect, so nothing ran. "
        "This call waits until a person has found out. Tell the user so."
    )
