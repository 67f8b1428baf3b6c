"""The run context: all that a call needs of its run. `lusser.Run` is its public face."""

import asyncio
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, cast

from opentelemetry import trace
from opentelemetry.context import Context

from lusser.approvals import Approval, Approvals
from lusser.context.evidence import RunEvidence
from lusser.context.recorder import Recorder
from lusser.context.state import FINISHED, RunState
from lusser.context.waiting import wait_after
from lusser.errors import RunStopped, UsageError
from lusser.policy import Granted, Policy, granted_by, granted_by_all
from lusser.runtime.callbacks import notify
from lusser.runtime.drivers import Driver
from lusser.runtime.scope import current_scope
from lusser.steps import Step
from lusser.tools import Tool


class ExecutorSettings(Protocol):
    """The public attributes of an `Executor`. An application may change them during a run."""

    tools: Mapping[str, Tool]
    policy: Policy | None
    approver: Callable[[Approval], Any] | None
    confidence: str | None
    confidence_threshold: float
    approvals: Approvals
    on_step: Callable[[Step], Any] | None
    on_run_end: Callable[[dict[str, Any]], Any] | None
    on_request: Callable[[Approval], Any] | None


@dataclass(frozen=True, slots=True)
class RunContext:
    """A sub-agent or an adapter uses a copy with other tools, which shares `state` and spans."""

    agent: str
    executor: ExecutorSettings
    state: RunState
    recorder: Recorder
    tools: Mapping[str, Tool]
    evidence: RunEvidence | None = None  # only if the executor's confidence is "evidence"
    sub_agent_policies: tuple[Policy | None, ...] = ()  # one for each enclosing sub-agent
    framework_tools: Collection[str] | None = None  # the names that a framework offers its model
    framework_approver: Callable[[Approval], Any] | None = None  # replaces the executor's approver
    within_trial: bool = False  # It has joined a trial's run, which only the trial opens and ends.

    @property
    def has_policy(self) -> bool:
        return self.executor.policy is not None or any(self.sub_agent_policies)

    def granted(self) -> Granted:
        """The tools that the run's principal may call, with their conditions."""
        policy, principal = self.executor.policy, self.state.principal
        if self.sub_agent_policies:
            return granted_by_all([policy, *self.sub_agent_policies], principal, self.tools)
        names = self.tools if self.framework_tools is None else self.framework_tools
        return granted_by(policy, principal, names)

    def permitted_tools(self) -> dict[str, Tool]:
        granted = self.granted()
        return {name: tool for name, tool in self.tools.items() if name in granted}

    def span_parent(self) -> Context | None:
        """None means the current span. A new thread is outside the run, and gets the run's span."""
        run = current_run()
        if run and run.recorder is self.recorder:
            return None
        return trace.set_span_in_context(self.recorder.span)

    def summary(self) -> dict[str, Any]:
        flagged = self.state.memory.flagged()
        return {
            "run_id": self.state.run_id,
            "total_steps": self.state.spent["steps"],
            "total_latency_ms": self.state.memory.total_latency_ms(),
            "flagged_steps": len(flagged),
            "flagged_details": flagged,
        }

    async def open(self, driver: Driver) -> None:
        if self.within_trial:
            return
        if self.state.entered:
            raise UsageError("A run is entered once. To resume it, start a run with its run_id.")
        self.state.entered = True
        await self.state.begin(driver)
        self.recorder.start_run()

    async def close(self, driver: Driver, error: BaseException | None) -> None:
        """Leave the run, and end its span. It can be resumed unless it was finished or stopped."""
        if not (self.state.left or self.within_trial):
            self.state.left = True
            if self.evidence and (self.state.named or self.state.joined):
                self.state.memory.heard |= self.evidence.to_keep()
            try:
                await self.state.leave(driver, wait_after(error))
            finally:
                await driver.block(self._end_and_flush, error)
            await notify(driver, self.executor.on_run_end, self.summary() | self.state.left_as)

    async def finish(self, driver: Driver, success: bool | None, output: Any) -> None:
        state, recorder = self.state, self.recorder
        if self.within_trial:
            recorder.note_finish(success, output, self.span_parent())
            return
        # A run that was left waiting needs a new span, to record that the wait is over.
        ends_wait = state.left_as.get("ending") == "waiting"
        if ends_wait:
            recorder.start_run()
        recorder.note_finish(success, output, self.span_parent())
        if ends_wait:
            state.left_as = {"ending": "completed", "reason": None}
            recorder.end_run("completed", None, None, None)
        state.memory.fail_waiting_steps()
        await state.end(driver, FINISHED)
        if state.left:
            await driver.block(recorder.flush)

    def _end_and_flush(self, error: BaseException | None) -> None:
        waits_until = self.state.waits_until()
        ending, reason = _ending(self.state.ended, error, waits_until is not None)
        self.state.left_as = {"ending": ending, "reason": reason}
        if ending in ("completed", "stopped"):
            self.state.memory.fail_waiting_steps()
        expires_at = waits_until if ending == "waiting" and waits_until != math.inf else None
        self.recorder.end_run(ending, reason, expires_at, error if ending == "failed" else None)
        self.recorder.flush()


def current_run() -> RunContext | None:
    scope = current_scope()
    return cast(RunContext, scope.run) if scope else None


def enclosing_runs() -> Iterator[RunContext]:
    """The runs that the running code is inside, innermost first. A run may appear twice."""
    scope = current_scope()
    while scope:
        yield cast(RunContext, scope.run)
        scope = scope.outer


def _ending(ended: str | None, error: BaseException | None, waits: bool) -> tuple[str, str | None]:
    if ended not in (None, FINISHED):
        return "stopped", ended
    if isinstance(error, asyncio.CancelledError | GeneratorExit | KeyboardInterrupt):
        return ("completed", None) if ended else ("cancelled", type(error).__name__)
    clean_exit = isinstance(error, SystemExit) and not error.code
    if error and not clean_exit and not (ended and isinstance(error, RunStopped)):
        return "failed", type(error).__name__
    return ("waiting" if waits and not ended else "completed"), None
