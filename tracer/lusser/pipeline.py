"""The life of a call. `call`, `acall`, `resume` and the adapters all come through here."""

import logging
from collections.abc import Callable
from typing import Any

from lusser import clock
from lusser.attempts import Execution
from lusser.calls import Call
from lusser.drivers import BLOCKING
from lusser.failures import RunStopped
from lusser.guards import GUARDS, SCREENING, Guard, budget, lookup, loop, validation
from lusser.steps import Outcome, Step, explain, failed, show
from lusser.trouble import notify, report
from lusser.values import describe_error, to_text

_log = logging.getLogger("lusser.steps")
_log.addHandler(logging.NullHandler())  # quiet, unless the application has set up logging
observers: list[Callable[[Step], Any]] = []  # of every run; for `lusser.testing`


async def perform(call: Call) -> Step:
    step = await _see_through(call, GUARDS, execute=True)
    assert step
    return step


async def screen(call: Call) -> Step | None:
    """Only the guards up to approval. None if they pass, and the call may then be performed."""
    step = await _see_through(call, SCREENING, execute=False)
    call.decisions.clear()
    return step


async def refuse(call: Call, outcome: Outcome) -> Step:
    """A call that the model loop will not put forward. It is a step, and is charged as one."""

    async def check(call: Call) -> Outcome:
        await lookup.check(call)  # These two find what is sensitive in it.
        validation.read(call)
        return outcome

    step = await _see_through(call, [Guard("runtime", check)], execute=False)
    assert step
    return step


async def _see_through(call: Call, guards: list[Guard], execute: bool) -> Step | None:
    state = call.run._state
    if state.stopped_here or call.run._left:
        budget.require_open(state)
    call.run._require_entered()
    state.stopwatch.wake()
    execution, outcome = Execution(call), None
    try:
        outcome = await _guard(call, guards)
        if outcome is None:
            if not execute:
                return None
            outcome = await execution.run()
        if call.claim:
            await call.driver.block(execution.close_claim, outcome)
    except RunStopped:
        raise
    except BaseException as error:
        # A cancelled caller may not be able to await again, so this is done on the spot.
        outcome = outcome or execution.interrupted(error)
        execution.close_claim(outcome)
        if call.number:
            call.driver = BLOCKING
            await conclude(call, outcome)
        raise
    step = await conclude(call, outcome)
    if outcome.stop:
        raise RunStopped(outcome.stop)
    return step


async def _guard(call: Call, guards: list[Guard]) -> Outcome | None:
    for name, check, applies in guards:
        if applies and not applies(call):
            continue
        try:
            outcome = await check(call)
        except RunStopped:
            raise
        except Exception as error:
            told = "A safety check could not be made, so nothing ran."
            outcome = failed("internal_error", told, error=error)
        if outcome is not None:
            call.decisions.append(f"{name}: {outcome.decision}")
            return await _charge_refusal(call, outcome)
        call.decisions.append(f"{name}: passed")
    return None


async def _charge_refusal(call: Call, outcome: Outcome) -> Outcome:
    """Refused calls count too, and so does asking again while the answer is still to come."""
    stopped = None
    if outcome.status != "ok" and call.number in call.run._state.done_steps:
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


async def begin_unguarded(call: Call) -> None:
    """Number a step that Lusser only records."""
    state = call.run._state
    state.stopwatch.wake()
    call.number = (await state.update(call.driver, state.spend, {"steps": 1}))["steps"]
    loop.is_loop(call)


async def conclude(call: Call, outcome: Outcome, *, timed: bool = True) -> Step:
    """Make the step, remember it, and tell of it."""
    ended_ns = call.ended_ns or max(clock.now_ns(), call.started_ns)
    step = Step(
        run_id=call.run.run_id,
        step=call.number,
        tool=call.name if call.known else call.redactor.preview(call.name, 200),
        status=outcome.status,
        value=outcome.value,
        failure=outcome.failure,
        observation=(
            show(outcome) if outcome.status == "ok" else explain(outcome, call.error_redactor)
        ),
        retryable=outcome.retryable,
        confidence=call.confidence,
        low_confidence=call.low_confidence,
        flags=_flags(call, outcome),
        attempts=call.attempts,
        replayed=outcome.replayed,
        fallback=outcome.fallback,
        approval_id=call.approval_id,
        call_id=call.call_id,
        latency_ms=(ended_ns - call.started_ns) / 1e6 if timed else None,
    )
    fingerprint = call.run._state.fingerprint
    result = None if outcome.status == "waiting" else fingerprint(_what_was_learned(step, outcome))
    _remember(call, step, result)
    call.run._recorder.end_step(call, outcome, step, result, ended_ns)
    _log_step(call, step)
    for callback in (*observers, call.run._executor.on_step):
        if callback:
            await notify(call.driver, callback, step)
    return step


def _flags(call: Call, outcome: Outcome) -> list[str]:
    expected = call.run._state.labels["expected_tools"]
    unexpected = expected is not None and call.name not in expected and not call.read_only
    raised = {
        "low_confidence": call.low_confidence,
        "failed_step": outcome.status == "failed",
        "loop": call.looping or outcome.failure == "loop",
        "wrong_tool": outcome.failure == "unknown_tool" or unexpected,
    }
    return [flag for flag, is_raised in raised.items() if is_raised]


def _what_was_learned(step: Step, outcome: Outcome) -> str:
    if outcome.replayed:  # Being told that it is a replay is no news.
        return to_text(outcome.value)
    return step.observation + (describe_error(outcome.error) if outcome.error else "")


def _remember(call: Call, step: Step, result: str | None) -> None:
    state = call.run._state
    state.record.keep(step)
    if call.in_ledger:
        state.steps[call.digest] = call.number
        if step.ok:
            state.done_steps.add(call.number)
        (state.waiting.add if result is None else state.waiting.discard)(call.digest)
    if result is None:
        state.stopwatch.rest()
    elif not (call.resumed and step.replayed):
        if call.decisions:
            state.record.note_streaks(step)
        if step.failure != "loop" and not call.resumed:
            state.record.note_result(call.fingerprint, result)


def _log_step(call: Call, step: Step) -> None:
    level = logging.WARNING if step.flags else logging.INFO
    if _log.isEnabledFor(level):
        fields = call.run._recorder.log_fields(call, step)
        flags = f" [{', '.join(step.flags)}]" if step.flags else ""
        told = (fields["run_id"], step.step, step.tool, step.failure or step.status, flags)
        try:
            _log.log(level, "run %s step %d: %r %s%s", *told, extra={"lusser": fields})
        except Exception as error:
            report("A step was not logged", error)
