"""Takes a call through the guards, to its tool, and on to its end."""

from lusser.context.call import Call, Proposal
from lusser.context.outcomes import Outcome, failed
from lusser.context.run import RunContext
from lusser.context.waiting import wait_after
from lusser.errors import RunStopped
from lusser.execution.attempts import Execution, Handler
from lusser.execution.concluding import conclude
from lusser.guards import GUARDS, SCREENING, Check, budget, lookup, loop
from lusser.ledger import LedgerError
from lusser.runtime.drivers import BLOCKING, Driver
from lusser.steps import Step


async def perform(call: Call, handler: Handler | None = None) -> Step:
    """Guard a call and run it. An adapter's or sub-agent's `handler` replaces the tool's own."""
    step = await _process(call, GUARDS, execute=True, handler=handler)
    assert step
    return step


async def screen(call: Call) -> Step | None:
    """Apply only the guards up to approval. None means that the call may be performed."""
    step = await _process(call, SCREENING, execute=False)
    call.decisions.clear()
    return step


async def refuse(call: Call, outcome: Outcome) -> Step:
    """End a call with this outcome, without running it. It is charged as a step."""

    async def check(call: Call) -> Outcome:
        await lookup.check(call)  # The look-up and `read` find the sensitive arguments.
        call.arguments.read()
        return outcome

    step = await _process(call, [Check("runtime", check)], execute=False)
    assert step
    return step


async def _process(
    call: Call, guards: list[Check], execute: bool, handler: Handler | None = None
) -> Step | None:
    state = call.run.state
    if state.stopped_here or state.left:
        state.require_not_ended()
    state.require_entered()
    state.stopwatch.wake()
    execution, outcome = Execution(call, handler), None
    try:
        outcome = await _guard(call, guards)
        if outcome is None:
            if not execute:
                return None
            outcome = await execution.run()
        if call.claim:
            await execution.close_claim(outcome, call.driver)
    except (RunStopped, LedgerError):
        raise
    except BaseException as error:
        outcome = outcome or execution.interrupted(error)
        # A coroutine that is being closed may not await.
        driver = BLOCKING if isinstance(error, GeneratorExit) else call.driver
        try:
            await execution.close_claim(outcome, driver, most=wait_after(error))
        finally:
            if call.number:  # A cancelled caller may not be able to await again.
                await conclude(call, outcome, BLOCKING)
        raise
    step = await conclude(call, outcome, call.driver)
    if outcome.stop:
        raise RunStopped(outcome.stop)
    return step


async def _guard(call: Call, guards: list[Check]) -> Outcome | None:
    for name, check, applies in guards:
        if applies and not applies(call):
            continue
        try:
            outcome = await check(call)
        except RunStopped:
            raise
        except Exception as error:
            if call.answers_pause and isinstance(error, LedgerError):
                raise
            told = "A safety check could not be made, so nothing ran."
            outcome = failed("internal_error", told, error=error)
        if outcome is not None:
            call.decisions.append(f"{name}: {outcome.decision}")
            return await _charge_refusal(call, outcome)
        call.decisions.append(f"{name}: passed")
    return None


async def _charge_refusal(call: Call, outcome: Outcome) -> Outcome:
    """Charge the budget for a refused call, or for a repeat of a call that still waits."""
    stopped = None
    if outcome.status != "ok" and call.number in call.run.state.done_steps:
        # That step had its effect, and a refusal of its repeat must not be written over it.
        call.number, call.same_step, call.resumed, call.in_ledger = 0, False, False, False
    if not call.number:
        loop.is_loop(call)
        stopped = await budget.check(call)
    elif call.same_step and not call.resumed and outcome.status == "waiting":
        stopped = await budget.charge(call, "calls", "max_calls")
    if stopped:
        call.decisions.append(f"budget: {stopped.decision}")
    return stopped or outcome


async def begin_unguarded(run: RunContext, driver: Driver, proposal: Proposal) -> Call:
    """Number a step that Lusser only records."""
    call = Call(run, driver, proposal)
    run.state.stopwatch.wake()
    call.number, call.attempts = (await run.state.charge(driver, {"steps": 1}))["steps"], 1
    loop.is_loop(call)
    return call
