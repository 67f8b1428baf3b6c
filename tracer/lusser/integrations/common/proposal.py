"""One call that a framework is about to make, on its way through the executor's guards."""

import asyncio
import copy
import inspect
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from typing import Any, NoReturn

from opentelemetry.context import Context
from pydantic import ValidationError

from lusser import pipeline
from lusser.approvals import Approval, Decision
from lusser.arguments.schemas import Fault
from lusser.calls.call import Call
from lusser.calls.drivers import AWAITING, Driver
from lusser.errors import UsageError
from lusser.integrations.common.guard import BaseGuard, Offer, not_run
from lusser.integrations.common.pauses import Pauses
from lusser.steps import CUT_OFF, Step, failed
from lusser.tools import Arguments, Tool


class Proposal:
    def __init__(
        self,
        guard: BaseGuard,
        driver: Driver,
        name: str,
        arguments: Any,
        call_id: str | None,
        offer: Offer | None,
        *,
        known: Collection[str] = (),
        parent: Context | None = None,
    ) -> None:
        """Without an `offer` there is no such tool, and the model is told of the `known` ones."""
        self.faults: list[str] = []  # that the framework's own validation found
        self.answer: Decision | None = None  # that came through the framework's pause
        self._guard = guard

        # The run as this call sees it: with this tool, and with the answer given for this call.
        run = copy.copy(guard._current_run())
        run._executor = executor = copy.copy(guard._executor)
        executor.approver = self._approve
        executor._everything = {tool: [True] for tool in ([name] if offer else known)}
        if offer:
            self.tool = guard._tool(name, offer)
            self._own_check, self.tool.validate = self.tool.validate, self._validate
            executor.tools = {name: self.tool}
        else:  # to hide their sensitive arguments
            others = [item for item in guard._rules.items() if item[0] != name]
            executor.tools = {n: Tool(not_run, name=n, **rules) for n, rules in others}

        self.call = Call(run, driver, name, arguments, call_id=call_id, parent=parent)
        self._pauses = Pauses(run)
        self.call.number = self._pauses.step_of(call_id)
        self.resumes = bool(self.call.number)

    async def perform(self, handler: Callable[[], Any] = not_run) -> Step:
        """`handler` has the framework run the tool, with the arguments that it already holds."""

        def call(**arguments: Any) -> Any:
            return handler()

        async def acall(**arguments: Any) -> Any:
            return await (_to_its_end(handler()) if self.tool.timeout else handler())

        self.call.handler = acall if inspect.iscoroutinefunction(handler) else call
        if self.answer and not self.answer.approved:  # whatever the ledger says
            self.call.handler = not_run
        step = await pipeline.perform(self.call)
        await self._ended(step)
        return step

    async def screen(self) -> Step | None:
        """For a framework that asks about approval first. None means "go on to `perform`"."""
        if step := await pipeline.screen(self.call):
            await self._ended(step)
        return step

    async def refuse_cut_off(self) -> Step:
        """Frameworks close a cut-off call's JSON, so that an amount of 500 could run as 5."""
        return await pipeline.refuse(self.call, failed("invalid_arguments", CUT_OFF))

    def needs_person(self, step: Step) -> bool:
        """Only a tool that can need approval may pause: its agent is built to be resumed."""
        return step.status == "waiting" and self.tool._may_wait and not step.attempts

    def request(self, approval_id: str | None) -> dict[str, Any]:
        """What the framework's pause carries."""
        shown = self._guard.approvals.get(approval_id).arguments if approval_id else None
        asked = {"tool": self.call.name, "arguments": shown}
        return {"approval_id": approval_id, "run_id": self.call.run.run_id, **asked}

    def was_put_to_a_person(self) -> dict[str, Any] | None:
        """The request, if this call is paused and Lusser has asked about it."""
        entry = self._pauses.request_of(self.call.call_id) if self.resumes else None
        return self.request(entry.id) if entry else None

    async def take_yes(self, by: str | None = None) -> None:
        """From the framework's pause. One that is given a second time counts for nothing."""
        if self.resumes:
            self.answer = Decision(True, by)
        elif self.tool._may_wait and not self._pauses.ever_held(self.call.call_id):
            await self.refuse_stray_answer()

    async def refuse_stray_answer(self) -> NoReturn:
        """In a new run, the ledger could not tell that the call was rejected, or already made."""
        await self.call.driver.block(self._pauses.end, self.call.call_id)
        raise UsageError(
            "This answers a pause of another run. Give that run's run_id to guard.run()."
        )

    async def _ended(self, step: Step) -> None:
        if step.status == "waiting" and (step.attempts or self.needs_person(step)):
            await self.call.driver.block(self._pauses.begin, step)
        elif self._pauses.step_of(step.call_id):
            await self.call.driver.block(self._pauses.end, step.call_id)

    def _validate(self, arguments: Arguments) -> Any:
        return self.faults or (self._own_check(arguments) if self._own_check else None)

    def _approve(self, request: Approval) -> Any:
        approver = self._guard._executor.approver
        return self.answer or (approver(request) if approver else None)


async def record_declined(
    guard: BaseGuard, results: Mapping[str, str], offers: Mapping[str, Offer]
) -> None:
    """A framework passes a person's no straight to the model, as the paused call's result."""
    pauses = Pauses(guard._current_run())
    for call_id in sorted(pauses.ids() & results.keys()):
        entry = await AWAITING.block(pauses.request_of, call_id)
        if entry is None:  # The tool paused itself.
            await AWAITING.block(pauses.end, call_id)
            continue
        offer = offers.get(entry.tool, Offer({}))
        proposal = Proposal(guard, AWAITING, entry.tool, entry.arguments, call_id, offer)
        proposal.answer = Decision(False, reason=results[call_id])
        await proposal.perform()


def faults_of(error: ValidationError, ignoring: str | None = None) -> list[str]:
    found = (fault for fault in error.errors() if fault["type"] != ignoring)
    return [str(Fault(fault["loc"], fault["msg"])) for fault in found]


def is_fresh(step: Step) -> bool:
    """Whether the tool has just run, so that the framework can have its result untouched."""
    return step.ok and not (step.replayed or step.fallback)


async def _to_its_end(work: Awaitable[Any]) -> Any:
    """Outlast the timeout. The tool may be in a thread, where cancelling would only hide it."""
    task = asyncio.ensure_future(work)
    while not task.done():
        with suppress(asyncio.CancelledError):
            await asyncio.wait([task])
    return task.result()
