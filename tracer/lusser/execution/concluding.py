"""Turns a call's outcome into its step."""

import logging
from collections.abc import Callable
from typing import Any

from lusser.context.call import Call
from lusser.context.outcomes import Outcome, explain, show
from lusser.context.recorder import LONGEST_NAME
from lusser.execution import step_spans
from lusser.rules.flags import StepFacts, flags_of
from lusser.runtime.callbacks import log_failure, notify
from lusser.runtime.drivers import Driver
from lusser.runtime.scope import enclosing_call
from lusser.steps import Step
from lusser.util import clock
from lusser.util.binary import NOT_SHOWN
from lusser.util.values import describe_error, to_text

_log = logging.getLogger("lusser.steps")
_log.addHandler(logging.NullHandler())  # quiet, unless the application has set up logging
observers: list[Callable[[Step], Any]] = []  # get every run's steps; for `lusser.testing`


async def conclude(
    call: Call, outcome: Outcome, driver: Driver, *, ended_ns: int | None = None, timed: bool = True
) -> Step:
    """Make the step, add it to the run, end its span, log it, and call `on_step`."""
    ended_ns = ended_ns or max(clock.now_ns(), call.started_ns)
    latency_ms = (ended_ns - call.started_ns) / 1e6 if timed else None
    step = Step(
        run_id=call.run.state.run_id,
        step=call.number,
        tool=call.name if call.known else call.redactor.preview(call.name, LONGEST_NAME),
        status=outcome.status,
        value=outcome.value,
        failure=outcome.failure,
        observation=(
            show(outcome) if outcome.status == "ok" else explain(outcome, call.error_redactor)
        ),
        retryable=outcome.retryable,
        confidence=call.confidence,
        low_confidence=call.low_confidence,
        flags=flags_of(_facts(call, outcome, latency_ms)),
        attempts=call.attempts,
        replayed=outcome.replayed,
        fallback=outcome.fallback,
        approval_id=call.approval_id,
        call_id=call.proposal.call_id,
        latency_ms=latency_ms,
        signals=[*call.signals],
    )
    fingerprint = call.run.state.fingerprint
    result = None if outcome.status == "waiting" else fingerprint(_what_was_learned(step, outcome))
    _remember(call, step, result)
    step_spans.end_step(call, outcome, step, result, ended_ns)
    _log_step(call, step)
    for callback in (*observers, call.run.executor.on_step):
        if callback:
            await notify(driver, callback, step)
    return step


def _facts(call: Call, outcome: Outcome, latency_ms: float | None) -> StepFacts:
    return StepFacts(
        tool=call.name,
        status=outcome.status,
        failure=outcome.failure,
        attempts=call.attempts,
        latency_ms=latency_ms,
        low_confidence=call.low_confidence,
        read_only=call.read_only,
        is_loop=call.looping,
        expected_tools=call.run.state.labels["expected_tools"],
    )


def _what_was_learned(step: Step, outcome: Outcome) -> str:
    # Compare the value itself: a replay's prefix is not progress, and binary data is not shown.
    if outcome.replayed or (step.ok and NOT_SHOWN in step.observation):
        return to_text(outcome.value)
    return step.observation + (describe_error(outcome.error) if outcome.error else "")


def _remember(call: Call, step: Step, result: str | None) -> None:
    state = call.run.state
    state.memory.keep(step)
    if state.replay:
        state.replay.note(step)
    # The model never sees the result of a call that a tool makes.
    if call.run.evidence and result is not None and enclosing_call() in (None, call):
        call.run.evidence.note(
            call.name, call.arguments.given, step.observation, failed=not step.ok
        )
    if call.in_ledger:
        state.steps[call.digest] = call.number
        if step.ok:
            state.done_steps.add(call.number)
        (state.waiting.add if result is None else state.waiting.discard)(call.digest)
    if result is None:
        state.stopwatch.rest()
    elif not (call.resumed and step.replayed):
        if call.decisions:
            state.memory.note_streaks(step)
        if step.failure != "loop" and not call.resumed:
            state.memory.note_result(call.fingerprint, result)


def _log_step(call: Call, step: Step) -> None:
    level = logging.WARNING if step.flags else logging.INFO
    if _log.isEnabledFor(level):
        fields = step_spans.log_fields(call, step)
        flags = f" [{', '.join(step.flags)}]" if step.flags else ""
        told = (fields["run_id"], step.step, step.tool, step.failure or step.status, flags)
        try:
            _log.log(level, "run %s step %d: %r %s%s", *told, extra={"lusser": fields})
        except Exception as error:
            log_failure("A step was not logged", error)
