"""The executor, which guards the calls that a model makes to its tools."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from types import MappingProxyType
from typing import Any, Literal, Unpack

from opentelemetry.trace import TracerProvider

from lusser.approvals import Approval, Approvals
from lusser.arguments.design import design_faults
from lusser.context.call import Call, Proposal
from lusser.context.evidence import EVIDENCE, Rating
from lusser.errors import ToolDesignWarning, UsageError, checked_number
from lusser.execution import pipeline
from lusser.ledger import Database, LedgerError, Location, open_ledger, requests
from lusser.ledger import runs as ledger_runs
from lusser.policy import Policy, Principal, as_principal, checked_policy, granted_by
from lusser.rules.conventions import LOW_CONFIDENCE_THRESHOLD
from lusser.runs import Run, RunOptions, context_of
from lusser.runtime.drivers import AWAITING, BLOCKING, Driver, run_blocking
from lusser.steps import Step
from lusser.tools import Style, Tool


class Executor:
    """Guards the calls of any number of runs, from any thread or task.

    Callbacks may be sync or async. One that raises is logged, and changes nothing. The
    `lusser.steps` logger also writes one redacted record for each step, with its fields in
    `record.lusser`. The level is WARNING for a flagged step, and INFO otherwise.

    A `ToolDesignWarning` names the fix for more than 20 tools, a description of fewer than four
    words, two near-identical descriptions, an untyped argument, objects nested more than three
    deep, and a `sensitive` name that is not an argument.

    Args:
        policy: Grants tools to roles. Without a policy, every listed tool is granted.
        confidence: With "evidence", a call that is given no confidence gets one from its signals.
            The result ranks calls, and is not a probability. The evidence is the run's `input`, the
            tools' schemas and results, and the `messages` and `instructions` of `Run.record_model`.
            For a later turn of a conversation, give the history as `input` or `messages`. The
            confidence is None, with a warning, without the user's request or after a million
            characters.
        confidence_threshold: A step with a lower confidence is flagged. None is never flagged.
        tracer_provider: Records spans on this provider, in place of Lusser's own.
        on_step: Is called with each `Step`.
        on_run_end: Is called with the run's summary, which then also has `ending` and `reason`.
    """

    def __init__(
        self,
        tools: Iterable[Tool | Callable[..., Any]] = (),
        *,
        policy: Policy | None = None,
        approver: Callable[[Approval], Any] | None = None,
        confidence: Literal["evidence"] | None = None,
        confidence_threshold: float = LOW_CONFIDENCE_THRESHOLD,
        ledger: Location = None,
        tracer_provider: TracerProvider | None = None,
        on_step: Callable[[Step], Any] | None = None,
        on_run_end: Callable[[dict[str, Any]], Any] | None = None,
        on_request: Callable[[Approval], Any] | None = None,
        on_decision: Callable[[Approval], Any] | None = None,
    ) -> None:
        self.tools: Mapping[str, Tool] = MappingProxyType(_by_name(tools))
        for callback in (approver, on_step, on_run_end, on_request, on_decision):
            if not (callback is None or callable(callback)):
                raise UsageError(f"An approver or callback is {callback!r:.40}. Give a function.")
        if confidence not in (None, EVIDENCE):
            raise UsageError(
                f"An executor has no confidence source {confidence!r:.40}, as it asks no model. "
                'Use "evidence", or give the source to an Agent or a Guard.'
            )
        self.confidence: str | None = confidence
        self.policy = checked_policy(policy)
        self.approver = approver
        self.confidence_threshold = (
            checked_number("confidence_threshold", confidence_threshold, most=1) or 0.0
        )
        self.approvals = Approvals(ledger, on_decision=on_decision)
        self.on_step = on_step
        self.on_run_end = on_run_end
        self.on_request = on_request
        self._ledger = open_ledger(ledger) if ledger else None  # None: look it up for each run.
        if any(tool._uses_ledger for tool in self.tools.values()):
            # Import the driver now, so that no event loop waits for it.
            with suppress(LedgerError):
                open_ledger(self._ledger)
        self._tracer_provider = tracer_provider
        if policy is not None:
            _check_grants(policy, self.tools)
        for fault in design_faults(list(self.tools.values())):
            warnings.warn(fault, ToolDesignWarning, stacklevel=2)

    def run(self, agent: str, **options: Unpack[RunOptions]) -> Run:
        """A run, for `with` or `async with`. A `run_id` that is in the ledger resumes that run.

        Args:
            task: Names one problem, and is the same across trials and versions.
            version: The agent's version, to filter and compare by.
            conversation: The conversation that this run is a turn of.
            input: What was asked.
            expected_tools: Any other tool is flagged `wrong_tool`, unless it is read-only.
            attributes: Up to 64 labels of your own, to filter and compare by.
            principal: Whom the agent acts for, as a `Principal` or an id.
            budget: The run's limits. The default is `Budget()`.
        """
        return Run(self, self._ledger, self._tracer_provider, agent, **options)

    def definitions(
        self, style: Style = "openai", *, principal: Principal | str | None = None
    ) -> list[dict[str, Any]]:
        """The tools that a principal may call, as a model is told of them."""
        granted = granted_by(self.policy, as_principal(principal), self.tools)
        return [tool.definition(style) for name, tool in self.tools.items() if name in granted]

    def resume(self, approval_id: str, *, principal: Principal | None = None) -> Step:
        """Run an approved call, once, in any process.

        Permission is checked again, with the roles that the run's principal last had, unless
        `principal` gives the present ones.

        A repeat of the call in a run with the same `run_id` does the same. That run keeps its
        budget and what it has spent, and must have the same agent, task and principal. The first
        repeat of each ledgered call is the same step, and costs nothing, so a whole turn can be
        replayed. After `finish` or a hard stop, a run only replays, and any other call raises
        `RunStopped`.
        """
        return run_blocking(self._resume(BLOCKING, approval_id, principal))

    async def aresume(self, approval_id: str, *, principal: Principal | None = None) -> Step:
        """As `resume`, without blocking the event loop."""
        return await self._resume(AWAITING, approval_id, principal)

    async def _resume(self, driver: Driver, id: str, principal: Principal | None) -> Step:
        ledger = ledger_of(self)
        entry = await driver.query(ledger, requests.get, ledger, id)
        if entry.tool not in self.tools:
            raise UsageError(
                f"Request {id} is for the tool {entry.tool!r}, which this executor lacks. "
                "Resume it with the executor that has that tool."
            )
        profile = await driver.query(ledger, ledger_runs.profile_of, ledger, entry.run_id)
        if principal is None and entry.principal is not None:
            principal = Principal(entry.principal, profile.get("roles") or ())
        agent = profile.get("agent", entry.agent)
        run = context_of(self.run(agent, run_id=entry.run_id, principal=principal))
        asked = Proposal(entry.tool, entry.arguments, entry.confidence, entry.call_id, pinned=entry)
        call = Call(run, driver, asked)
        call.number, call.approval_id = entry.step, entry.id
        if (rating := Rating.from_note(entry.confidence, entry.note)).signals:
            call.rate(rating, EVIDENCE)
        await run.open(driver)
        try:
            step = await pipeline.perform(call)
        except BaseException as error:
            await run.close(driver, error)
            raise
        await run.close(driver, None)
        return step


def ledger_of(executor: Executor) -> Database:
    return open_ledger(executor._ledger)


@contextmanager
def using_ledger(executor: Executor, ledger: Database) -> Iterator[None]:
    """Give the executor and its `approvals` another ledger, for the length of a trial."""
    before = executor._ledger, executor.approvals._location
    executor._ledger = executor.approvals._location = ledger
    try:
        yield
    finally:
        executor._ledger, executor.approvals._location = before


def run(
    agent: str,
    *,
    confidence_threshold: float = LOW_CONFIDENCE_THRESHOLD,
    tracer_provider: TracerProvider | None = None,
    on_step: Callable[[Step], Any] | None = None,
    on_run_end: Callable[[dict[str, Any]], Any] | None = None,
    **options: Unpack[RunOptions],
) -> Run:
    """A run with no tools of its own, for traced functions and recorded steps.

    The other keywords are those of `Executor` and `Executor.run`.
    """
    executor = Executor(
        confidence_threshold=confidence_threshold,
        tracer_provider=tracer_provider,
        on_step=on_step,
        on_run_end=on_run_end,
    )
    return executor.run(agent, **options)


def _by_name(tools: Iterable[Tool | Callable[..., Any]]) -> dict[str, Tool]:
    if isinstance(tools, Mapping | str) or not isinstance(tools, Iterable):
        raise UsageError("tools is not a list. Give the tools as one, such as [search, refund].")
    found: dict[str, Tool] = {}
    for given in tools:
        tool = given if isinstance(given, Tool) else Tool(given)
        if tool.name in found:
            raise UsageError(f"Two tools are named {tool.name!r}. Give one another name.")
        tool._prepare()
        found[tool.name] = tool
    return found


def _check_grants(policy: Policy, tools: Mapping[str, Tool]) -> None:
    reached = {name for tool in tools.values() for name in tool._reaches}
    if missing := sorted(policy._named_tools() - tools.keys() - reached):
        raise UsageError(
            f"The policy grants {', '.join(map(repr, missing))}, which is not among the tools. "
            "Correct the name, or list the tool."
        )
