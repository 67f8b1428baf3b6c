"""Runs a call that the guards let through: execute, classify, retry, fall back."""

import asyncio
import math
import random
from collections.abc import Callable
from functools import partial
from typing import Any

from lusser.arguments.signatures import context_parameter, is_async
from lusser.arguments.tool_context import ToolContext
from lusser.context.call import Call
from lusser.context.outcomes import UNEXPECTED, Outcome, failed, outcome_of, waiting
from lusser.errors import Paused, RunStopped, ToolFailure
from lusser.execution import step_spans
from lusser.guards import budget, validation
from lusser.guards.idempotency import UNKNOWN
from lusser.ledger.claims import Claim
from lusser.runtime.drivers import Attempt, Driver, caller_is_cancelled, pause
from lusser.runtime.scope import Scope
from lusser.util.values import to_json

Handler = Callable[..., Any]
FIRST_BACKOFF_SECONDS = 0.1
LONGEST_BACKOFF_SECONDS = 5.0
_jitter = random.SystemRandom()  # not the global one, which a seeded program relies on


def backoff(attempts: int, first: float) -> float:
    """Seconds to wait after so many failed attempts."""
    longest = min(first * 2 ** min(attempts - 1, 10), LONGEST_BACKOFF_SECONDS)
    return _jitter.uniform(longest / 2, longest)


class Execution:
    def __init__(self, call: Call, handler: Handler | None) -> None:
        self._call, self._handler = call, handler
        self._attempt: Attempt | None = None  # None once the attempt is known to have ended
        self._may_have_acted = False  # True from the tool's start until it reports no effect

    async def run(self) -> Outcome:
        call = self._call
        if (replay := call.run.state.replay) and (recorded := replay.answer(call)):
            return recorded
        outcome = await self._with_retries()
        if call.tool.fallback is not None and outcome.failure in ("tool_error", "timeout"):
            outcome = await self._fall_back(outcome)
        return outcome

    def interrupted(self, error: BaseException) -> Outcome:
        """The outcome when the caller is cancelled, or the process is being stopped."""
        tool = self._call.tool
        if self._may_have_acted and (tool._once or not tool.safe_to_retry):
            return failed("outcome_unknown", UNKNOWN, error=error)
        return failed("timeout", "The caller stopped waiting.", retryable=True, error=error)

    async def close_claim(self, outcome: Outcome, driver: Driver, most: float = math.inf) -> None:
        """Record the outcome in the ledger, now or when the tool ends. A repeat does nothing."""
        call, claim = self._call, self._call.claim
        if claim is None:
            return
        call.claim = None
        late = None
        if outcome.failure == "outcome_unknown":
            call.approval_id = claim.id
            late = self._attempt.abandoned if self._attempt else None
        if late is None:
            self._close(claim, outcome)
        elif late.done():  # A done-callback needs its event loop, which may never run again.
            self._settle_late(claim, late)
        else:
            claim.mark_unknown()
            late.add_done_callback(partial(self._settle_late, claim))
        await call.run.state.claim_written(driver, claim, most)

    async def _with_retries(self) -> Outcome:
        call, tool = self._call, self._call.tool
        while True:
            call.attempts += 1
            if self._handler is None:
                outcome = await self._try(tool.handler, tool._is_async, tool._context)
            else:
                outcome = await self._try_other(self._handler)
            if outcome.status != "failed":
                return outcome
            step_spans.note_attempt(call, outcome)
            wait = backoff(call.attempts, FIRST_BACKOFF_SECONDS)
            if not (outcome.retryable and self._may_retry(within=wait)):
                return outcome
            if stopped := await budget.charge(call, "retries", "max_retries"):
                stopped.error = outcome.error
                return stopped
            await pause(call.driver, wait)
            # The tool may have changed the arguments that it was handed.
            if not self._may_retry(within=0) or validation.renew(call):
                return outcome

    def _may_retry(self, within: float) -> bool:
        call = self._call
        return (
            call.tool.safe_to_retry
            and call.attempts < call.tool.max_attempts
            and not (self._attempt and self._attempt.still_running)
            and not call.run.state.ended
            and within < call.run.state.nearest_deadline()
        )

    async def _fall_back(self, failure: Outcome) -> Outcome:
        call, fallback = self._call, self._call.tool.fallback
        if not callable(fallback):
            outcome = Outcome("ok", fallback)
        elif call.run.state.nearest_deadline() > 0 and not validation.renew(call):
            outcome = await self._try_other(fallback)
        else:
            return failure
        call.decisions.append(f"fallback: {outcome.decision}")
        if outcome.status == "ok":
            outcome.fallback = True
            return outcome
        step_spans.note_attempt(call, outcome)
        return outcome if outcome.failure == "outcome_unknown" else failure

    async def _try_other(self, function: Handler) -> Outcome:
        return await self._try(function, is_async(function), context_parameter(function))

    async def _try(self, function: Handler, awaits: bool, context: str | None) -> Outcome:
        call, run, timeout = self._call, self._call.run, self._call.tool.timeout
        span = step_spans.start_step(call)
        with Scope(run, span, call=call, timeout=timeout, handler=function) as scope:
            bound = partial(function, **call.arguments.converted)
            if context:
                run_id, principal = run.state.run_id, run.state.principal
                given = ToolContext(run_id, principal, call.key, call.attempts, scope.time_left)
                bound = partial(bound, **{context: given})
            self._attempt = Attempt(bound, awaits, timeout is not None, scope.time_left)
            self._may_have_acted = True
            try:
                value = await call.driver.invoke(self._attempt)
                # A sub-agent's handler says for itself how the call ended.
                outcome = value if isinstance(value, Outcome) else Outcome("ok", value)
            except (Exception, asyncio.CancelledError) as error:
                if isinstance(error, asyncio.CancelledError) and caller_is_cancelled():
                    raise
                outcome = self._classify(error)
        self._may_have_acted = outcome.status == "ok" or outcome.failure == "outcome_unknown"
        if self._attempt.abandoned is None:
            self._attempt = None
        else:
            scope.closed = False  # The tool is still running, so its deadline must still apply.
        return outcome

    def _classify(self, error: BaseException) -> Outcome:
        tool, state = self._call.tool, self._call.run.state
        if isinstance(error, Paused):
            # A pause proves nothing about the effect, and resuming would run the tool again.
            repeats_unsafely = error.restarts and not tool.safe_to_retry
            if tool._once or (self._call.approval_id and repeats_unsafely):
                return failed("outcome_unknown", UNKNOWN, error=error)
            return waiting("The tool has paused, and waits for an answer.")
        if isinstance(error, ToolFailure):
            return outcome_of(None, error)
        stop = state.ended if isinstance(error, RunStopped) else None  # from a nested call
        timed_out = isinstance(error, TimeoutError)
        if tool._once or (timed_out and not tool.safe_to_retry):
            return failed("outcome_unknown", UNKNOWN, error=error, stop=stop)
        if stop:
            return failed("budget_exceeded", f"The run was stopped by {stop}.", stop=stop)
        if timed_out:
            return failed(
                "timeout", "The tool did not answer in time.", retryable=True, error=error
            )
        return failed("tool_error", UNEXPECTED, error=error)

    def _settle_late(self, claim: Claim, work: Any) -> None:
        if work.cancelled():
            outcome = failed("outcome_unknown", UNKNOWN)
        elif error := work.exception():
            outcome = self._classify(error)
        else:
            outcome = Outcome("ok", work.result())
        self._close(claim, outcome)

    def _close(self, claim: Claim, outcome: Outcome) -> None:
        if outcome.fallback and not callable(self._call.tool.fallback):  # Nothing had an effect.
            claim.close("failed", note="Its fallback value was given.")
        elif outcome.status == "ok":
            kept = {"result": to_json(outcome.value), "fallback": outcome.fallback}
            claim.close("done", **kept)
        elif outcome.failure == "outcome_unknown":
            claim.close("unknown")
        else:
            note = self._call.redactor.preview(outcome.message, 500)
            claim.close("failed", note=note)
