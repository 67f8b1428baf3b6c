"""Chooses the run of each call: the client's trace, or else the present stretch of activity.

A repeat of a call whose end the client has not heard goes back to that call's run, whichever
process began it. So no run has to stay open for an approval, and a killed proxy loses none.
"""

import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from uuid import uuid4

from opentelemetry import context as otel_context
from opentelemetry import trace
from opentelemetry.context import Context

from lusser.approvals import Approval
from lusser.context.call import Call, Proposal
from lusser.context.outcomes import failed
from lusser.context.run import RunContext
from lusser.context.state import FINISHED, RunState
from lusser.execution import pipeline
from lusser.execution.attempts import Handler
from lusser.guards import validation
from lusser.integrations.common.guard import BaseGuard
from lusser.integrations.mcp_proxy.catalog import ROLE
from lusser.integrations.mcp_proxy.rules import Rules
from lusser.ledger import LedgerError, open_ledger, repeats
from lusser.ledger import runs as ledger_runs
from lusser.ledger.entries import CLAIMED, UNUSED, Entry
from lusser.policy import Principal
from lusser.runs import context_of
from lusser.runtime.callbacks import log_failure
from lusser.runtime.drivers import AWAITING
from lusser.steps import Step
from lusser.tools import A_DAY, Tool
from lusser.util import clock
from lusser.util.fingerprints import fingerprint

NOT_CHECKED = "A safety check could not be made, so nothing ran."
LONGEST_STRETCH_SECONDS = 3600.0
_ANSWERED = "answered "  # before a digest in `RunState.steps`
_MOST_OPEN = 32  # Some clients begin a trace for every call.


@dataclass(eq=False)
class OpenRun:
    context: RunContext
    started_at: float = field(default_factory=lambda: clock.now())
    used_at: float = field(default_factory=lambda: clock.now())
    calls: int = 0  # in flight
    opening: asyncio.Task[None] | None = None
    sent_to: dict[str, str] = field(default_factory=dict)  # other runs' ids, by the call's digest

    @property
    def id(self) -> str:
        return self.context.state.run_id


class Runs:
    def __init__(self, guard: BaseGuard, rules: Rules, server: str) -> None:
        """`server` tells this server from any other, so that an approval serves only this one."""
        self._guard, self._rules, self._server = guard, rules, server
        self._open: dict[str, OpenRun] = {}
        self._stretch: OpenRun | None = None
        self._unfinished_stretches: set[str] = set()  # those that this process began

    async def perform(
        self,
        agent: str,
        tools: Mapping[str, Tool],
        proposal: Proposal,
        handler: Handler,
        approver: Callable[[Approval], Awaitable[None]],
    ) -> Step:
        """Put a call through the executor's pipeline. Its `span_parent` is the client's trace."""

        def call_in(run: OpenRun) -> Call:
            context = replace(run.context, tools=tools, framework_approver=approver)
            return Call(context, AWAITING, proposal)

        prefix = f"mcp-{fingerprint(json.dumps([self._server, agent, self._rules.principal]))[:9]}"
        run = own = self._own_run(agent, prefix, proposal.span_parent)
        using, refusal = [own], None
        own.calls += 1
        try:
            try:
                if earlier := await self._earlier_run(own, prefix, call_in(own)):
                    using.append(run := self._run(agent, earlier))
                    run.calls += 1
            except LedgerError as error:
                log_failure("A call was refused", error)
                refusal = failed("internal_error", NOT_CHECKED, error=error)
            await _enter(run, proposal.span_parent)
            call = call_in(run)
            if refusal:
                return await pipeline.refuse(call, refusal)
            step = await pipeline.perform(call, handler)
            if call.in_ledger and step.status != "waiting" and step.failure != "outcome_unknown":
                _save_answered(call)
                if call.key or step.failure == "approval_rejected":
                    own.sent_to[call.digest] = run.id
            return step
        finally:
            for each in using:
                each.calls -= 1
                each.context.recorder.ended_ns = clock.now_ns()
                if not each.context.state.ended:  # Calls after a hard stop must not prolong it.
                    each.used_at = clock.now()

    async def leave_idle(self) -> None:
        by_age = sorted(self._open.values(), key=lambda run: run.used_at)
        surplus = set(by_age[:-_MOST_OPEN]) - {self._stretch}
        for run in by_age:
            if self._is_idle(run) or (run in surplus and not run.calls):
                await self._leave(run)

    async def leave_all(self) -> None:
        for run in [*self._open.values()]:
            await self._leave(run)

    def _own_run(self, agent: str, prefix: str, parent: Context | None) -> OpenRun:
        if parent:
            trace_id = trace.get_current_span(parent).get_span_context().trace_id
            return self._run(agent, f"{prefix}-{trace_id:032x}")
        run = self._stretch
        if not run or self._is_idle(run) or clock.now() - run.started_at > LONGEST_STRETCH_SECONDS:
            run = self._stretch = self._run(agent, f"{prefix}-{uuid4().hex[:12]}")
            self._unfinished_stretches.add(run.id)
        return run

    def _run(self, agent: str, id: str) -> OpenRun:
        if id not in self._open:
            principal = Principal(self._rules.principal, [ROLE])
            run = self._guard.run(agent, run_id=id, principal=principal, budget=self._rules.budget)
            self._open[id] = OpenRun(context_of(run))
            self._open[id].context.state.add_labels(guarded="proxy")  # for the commands' hints
        return self._open[id]

    def _is_idle(self, run: OpenRun) -> bool:
        return not run.calls and clock.now() - run.used_at > self._rules.idle_timeout

    async def _earlier_run(self, own: OpenRun, prefix: str, call: Call) -> str | None:
        """The id of the run that must answer this call, if it repeats one in the ledger."""
        if not (call.known and call.tool._uses_ledger) or await validation.check(call):
            return None
        ledger, asked = open_ledger(), (prefix, call.name, call.digest, clock.now() - A_DAY)
        found = await AWAITING.query(ledger, repeats.find, ledger, *asked)
        same = [it for it in found if it.entry.digest == call.digest]
        if any(it.entry.run_id == own.id and it.entry.state in CLAIMED for it in same):
            return None
        for earlier in same:
            if self._must_answer(earlier, own):
                return earlier.entry.run_id
        # An unknown outcome holds up the tool's other calls for as long as its stretch would last.
        for entry, run_ended, _ in found:
            in_doubt = entry.state in ("running", "unknown") and not run_ended
            if in_doubt and own is self._stretch and self._is_recent(entry):
                return entry.run_id
        return None

    def _must_answer(self, earlier: repeats.Earlier, own: OpenRun) -> bool:
        entry, run_ended, ledgered = earlier
        happens_once = entry.key is not None and entry.state in CLAIMED
        if entry.state in (*UNUSED, "running", "unknown"):
            return True
        if entry.state not in ("done", "rejected") or (run_ended and not happens_once):
            return False
        if (
            _ANSWERED + entry.digest not in ledgered
            or own.sent_to.get(entry.digest) == entry.run_id
        ):
            return True
        # A stretch that began only because of a restart, or of its length, continues the last one.
        return happens_once and own is self._stretch and self._is_recent(entry)

    def _is_recent(self, entry: Entry) -> bool:
        changed_at = entry.finished_at or entry.decided_at or entry.requested_at
        return clock.now() - changed_at <= self._rules.idle_timeout

    async def _leave(self, run: OpenRun) -> None:
        del self._open[run.id]
        if run is self._stretch:
            self._stretch = None
        state = run.context.state
        if run.opening:
            await asyncio.wait([run.opening])
            await run.context.close(AWAITING, None)
        if run.id in self._unfinished_stretches and _all_answered(state):
            self._unfinished_stretches.remove(run.id)
            if run.opening:  # The ledger lets go of a run's exact arguments only once it has ended.
                await state.end(AWAITING, FINISHED)


async def _enter(run: OpenRun, parent: Context | None) -> None:
    if run.opening is None:
        token = otel_context.attach(parent or Context())
        run.opening = asyncio.create_task(run.context.open(AWAITING))
        otel_context.detach(token)
    await asyncio.shield(run.opening)


def _all_answered(state: RunState) -> bool:
    calls = [name for name in state.steps.copy() if not name.startswith(_ANSWERED)]
    return state.waits_until() is None and all(_ANSWERED + call in state.steps for call in calls)


def _save_answered(call: Call) -> None:
    """Note that the client was told how this call ended, so that it may ask anew in another run."""
    state, note = call.run.state, {_ANSWERED + call.digest: call.number}
    state.steps |= note
    ledger = open_ledger()
    ledger.write_behind(partial(ledger_runs.leave, ledger, state.run_id, {"ledgered": note}))
