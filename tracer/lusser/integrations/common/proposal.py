"""One call that a framework is about to make, on its way through the executor's guards."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, NoReturn, Self

from opentelemetry.context import Context
from pydantic import ValidationError

from lusser.approvals import Approval, Decision
from lusser.arguments.schemas import Fault
from lusser.context.call import Call, Proposal
from lusser.context.evidence import Rating
from lusser.context.outcomes import CUT_OFF, Outcome, failed
from lusser.errors import Paused, UsageError
from lusser.execution import pipeline
from lusser.integrations.common.guard import BaseGuard, FrameworkTool, not_run
from lusser.integrations.common.pauses import Pauses
from lusser.ledger import LedgerError
from lusser.ledger.entries import Entry
from lusser.runtime.callbacks import log_failure
from lusser.runtime.drivers import Driver
from lusser.steps import Step
from lusser.tools import Arguments


class PauseKept(LedgerError):
    """The ledger failed a call that may have been paused. The application can resume it again."""


@contextmanager
def keeping_pause() -> Iterator[None]:
    try:
        yield
    except PauseKept:
        raise
    except LedgerError as error:
        raise PauseKept(f"{error} Then repeat this request, with the same run_id.") from None


class FrameworkProposal:
    def __init__(
        self,
        guard: BaseGuard,
        driver: Driver,
        name: str,
        arguments: Any,
        call_id: str | None,
        offer: FrameworkTool | None,
        *,
        known: Collection[str] = (),
        parent: Context | None = None,
        unedited: Any = None,
    ) -> None:
        """Without an `offer` there is no such tool, and the model is told of the `known` ones.

        `unedited` is the arguments as the model wrote them, where an approver may change them.
        """
        self.faults: list[str] = []  # errors from the framework's own validation
        self.answer: Decision | None = None  # the decision given through the framework's pause
        self._is_offered = offer is not None
        self._tool_paused = False
        self._source = guard._source

        if offer:
            self.tool = guard._tool(name, offer)
            self._own_check, self.tool.validate = self.tool.validate, self._validate
            tools = {name: self.tool}
        else:  # The tools that have rules are listed so that their sensitive arguments are hidden.
            tools = {other: tool for other, tool in guard._ruled.items() if other != name}
        run = replace(
            guard._current_run(),
            tools=tools,
            sub_agent_policies=(),
            framework_tools=[name] if offer else [*known],
            framework_approver=self._approve,
        )
        self.call = Call(run, driver, Proposal(name, arguments, None, call_id, span_parent=parent))
        self._pauses = Pauses(run)
        self._asked = (call_id, name, arguments if unedited is None else unedited)
        self._find_pause()

    async def with_history(self, *, answered: bool = False) -> Self:
        """Make sure of the run's pauses, which a ledger that stalled as the run began has not told.

        A plain tool goes on without them, unless the framework says that it was `answered`.
        """
        state = self.call.run.state
        if state.lacks_history and self._is_offered and (answered or self.tool._uses_ledger):
            with keeping_pause():
                await state.join(self.call.driver)
            self._find_pause()
        return self

    async def rate(self, rating: Rating | None) -> None:
        """Without a rating, a resumed call has the one that its request was made with."""
        if self._source and rating is None and (entry := await self.entry()):
            rating = Rating.from_note(entry.confidence, entry.note)
        if rating:
            self.call.rate(rating, self._source)

    def _find_pause(self) -> None:
        call_id = self.call.proposal.call_id
        self.key = self._pauses.key_of(*self._asked)
        self.call.number = self._pauses.step_of(self.key)
        self.resumes = self.call.answers_pause = bool(self.call.number)
        self._was_held = self._pauses.ever_held(self.key, call_id)
        # The ledger then answers for an earlier start of this call, even if the tool has no key.
        self.call.same_step = self.resumes and self._pauses.has_entry(self.key)

    @property
    def starts_once(self) -> bool:
        """Whether a second start of the tool could repeat an effect, or reuse an approval."""
        return self.tool._once or bool(self.call.approval_id and not self.tool.safe_to_retry)

    @property
    def run_has_paused(self) -> bool:
        return self._pauses.any_ever_held()

    async def perform(self, handler: Callable[[], Any] = not_run) -> Step:
        """`handler` has the framework run the tool, with the arguments that it already holds."""
        kept: list[PauseKept] = []

        @contextmanager
        def around_tool() -> Iterator[None]:
            try:
                yield
            except PauseKept as error:  # The tool runs an agent, whose pause is this call's too.
                kept.append(error)
                raise self.paused() from None

        def call(**arguments: Any) -> Any:
            with around_tool():
                return handler()

        async def acall(**arguments: Any) -> Any:
            with around_tool():
                return await (_uncancellable(handler()) if self.tool.timeout else handler())

        wrapped = acall if inspect.iscoroutinefunction(handler) else call
        rejected = self.answer and not self.answer.approved  # It overrides a yes in the ledger.
        with keeping_pause():
            step = await pipeline.perform(self.call, _declined if rejected else wrapped)
        await self._ended(step)
        if kept:
            raise kept[0]
        return step

    async def decline(self, reason: str) -> Step:
        self.answer = Decision(False, reason=reason)
        return await self.perform()

    def paused(self, *, restarts: bool = True) -> Paused:
        """What a handler raises when the tool pauses the framework by itself."""
        self._tool_paused = True
        return Paused(restarts=restarts)

    async def screen(self) -> Step | None:
        """For a framework that asks about approval first. None means "go on to `perform`"."""
        with keeping_pause():
            step = await pipeline.screen(self.call)
        return step and await self._ended(step)

    async def end_as(self, outcome: Outcome) -> Step:
        """For a call that has ended without its tool being run here."""
        return await self._ended(await pipeline.refuse(self.call, outcome))

    async def refuse_cut_off(self) -> Step:
        """Frameworks close a cut-off call's JSON, so that an amount of 500 could run as 5."""
        return await self.end_as(failed("invalid_arguments", CUT_OFF))

    def needs_person(self, step: Step) -> bool:
        """Only a tool that can need approval may pause: its agent is built to be resumed."""
        return step.status == "waiting" and self.tool._may_wait and not step.attempts

    def stays_paused(self, step: Step) -> bool:
        """Whether the tool's own pause goes on to the framework. Its outcome may be unknown."""
        return self._tool_paused and not step.ok

    def request(self, approval_id: str | None) -> dict[str, Any]:
        """What the framework's pause carries. The id may be of a call that it waits behind."""
        call = self.call
        if call.arguments.validated is None:  # The guards have not yet seen a resumed call.
            call = Call(call.run, call.driver, call.proposal)
            call.arguments.read()
            call.arguments.validated = call.arguments.text
        asked = {"tool": call.name, "arguments": call.arguments.for_approver()}
        if self._source:
            asked |= {"confidence": self.call.confidence, "signals": [*self.call.signals]}
        return {"approval_id": approval_id, "run_id": call.run.state.run_id, **asked}

    async def entry(self) -> Entry | None:
        """What the ledger holds about this call's pause."""
        if not (self.resumes and self._pauses.has_entry(self.key)):
            return None
        with keeping_pause():
            return await self.call.block(self._pauses.entry_of, self.key)

    async def pending_request(self) -> dict[str, Any] | None:
        """The request, if this call is paused and Lusser has asked about it."""
        entry = await self.entry() if self._is_offered else None
        asked = entry and (entry.expires_at or entry.step != self.call.number)
        return self.request(entry.id) if entry and asked else None

    async def accept_approval(self, by: str | None = None) -> None:
        """Accept an approval from the framework's pause. A repeated approval is ignored."""
        if self.resumes:
            self.answer = Decision(True, by)
        elif self.tool._may_wait and not self._was_held:
            await self.refuse_stray_answer()

    async def drop_old_answer(self) -> None:
        """The framework repeats an answer to a pause that has ended, and cannot ask afresh.

        A call that only waits behind an unknown outcome can say so. A new request is refused.
        """
        entry = await self.call.block(self._pauses.entry_of, self.key) if self._was_held else None
        if not entry or entry.state == "pending":
            await self.refuse_stray_answer()
        await self._end_pause(self.call.number)

    async def refuse_stray_answer(self) -> NoReturn:
        """Refuse an answer from another run, where the call may have been rejected or made."""
        await self._end_pause(self.call.number)
        raise UsageError(
            "This answers a pause of another run. Give that run's run_id to guard.run()."
        )

    async def _ended(self, step: Step) -> Step:
        if self.stays_paused(step) or self.needs_person(step):
            self._pauses.begin(self.key, step)
            await self._write(self._pauses.save, self.key)
        else:
            await self._end_pause(step.step)
        return step

    async def _end_pause(self, step: int) -> None:
        was_paused = self._pauses.step_of(self.key)
        self._pauses.end(self.key, step)
        if was_paused and self._pauses.has_entry(self.key):
            await self._write(self._pauses.withdraw_request, self.key, self.call.proposal.call_id)

    async def _write(self, change: Callable[..., None], *args: Any) -> None:
        try:
            await self.call.block(change, *args)
        except LedgerError as error:  # The tool may have run, so the call has to go on.
            log_failure("The state of a pause was not saved", error)

    def _validate(self, arguments: Arguments) -> Any:
        return self.faults or (self._own_check(arguments) if self._own_check else None)

    def _approve(self, request: Approval) -> Any:
        approver = self.call.run.executor.approver
        return self.answer or (approver(request) if approver else None)


def _declined(**arguments: Any) -> Outcome:
    """Not a `ToolFailure`, which would start the tool's fallback."""
    return failed("approval_rejected", "This call was not approved. Nothing ran.")


def faults_of(error: ValidationError, ignoring: str | None = None) -> list[str]:
    found = (fault for fault in error.errors() if fault["type"] != ignoring)
    return [str(Fault(fault["loc"], fault["msg"])) for fault in found]


def is_fresh(step: Step) -> bool:
    """Whether the tool has just run, so that the framework can have its result untouched."""
    return step.ok and step.attempts > 0 and not (step.replayed or step.fallback)


async def _uncancellable(work: Awaitable[Any]) -> Any:
    """Ignores cancellation, which cannot stop a tool in a thread and would lose its result."""
    task = asyncio.ensure_future(work)
    while not task.done():
        with suppress(asyncio.CancelledError):
            await asyncio.wait([task])
    return task.result()
