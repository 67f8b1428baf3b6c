"""A model, its instructions and its tools."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, Literal, Unpack

from lusser.agent import confidence as sources
from lusser.agent import plans, routing, transcripts
from lusser.agent.conversations import Conversation, Journal, Overtaken, Result
from lusser.agent.loop import Loop
from lusser.agent.models import Model
from lusser.agent.replies import Message, ToolCall, is_message
from lusser.errors import UsageError
from lusser.executor import Executor
from lusser.ledger import LedgerError, open_ledger
from lusser.ledger import runs as ledger_runs
from lusser.policy import Principal
from lusser.runs import Run, RunOptions
from lusser.runtime.drivers import AWAITING, BLOCKING, Driver, run_blocking
from lusser.tools import Tool
from lusser.util.values import to_text

Source = Literal["stated", "logprobs", "agreement"] | Callable[[ToolCall, list[Message]], Any]


class Agent:
    """Drives a model through an executor's guards. Threads and tasks can share one.

    `tools` is an `Executor`, or a list from which to make one. A failed call goes back to the
    model up to `max_repairs` times. `verifier` gets the `Result` once the model says that it is
    done, and gives the verdict. `samples` is for the confidence source "agreement".
    """

    def __init__(
        self,
        name: str,
        model: Model | Callable[..., Any],
        tools: Executor | Iterable[Tool | Callable[..., Any]] = (),
        *,
        instructions: str | None = None,
        confidence: Source | None = None,
        samples: int = 3,
        max_repairs: int = 3,
        plan: bool = False,
        max_replans: int = 2,
        verifier: Callable[[Result], Any] | None = None,
    ) -> None:
        self.name, self.instructions = name, instructions
        self.model = model if isinstance(model, Model) else Model(model)
        self.executor = tools if isinstance(tools, Executor) else Executor(tools)
        self._confidence, self._verifier, self._plans = confidence, verifier, plan
        self._samples = _whole("samples", samples, least=2)
        self._max_repairs = _whole("max_repairs", max_repairs)
        self._max_replans = _whole("max_replans", max_replans)
        if not (confidence is None or callable(confidence) or confidence in sources.SOURCES):
            raise UsageError(
                f"There is no confidence source {confidence!r:.40}. "
                f"Use {', '.join(sources.SOURCES)} or a function."
            )
        if not (verifier is None or callable(verifier)):
            raise UsageError("verifier is not a function. Give one that takes the Result.")
        if plan and plans.TOOL in self.executor.tools:
            raise UsageError(f"Planning needs the tool name {plans.TOOL!r}. Rename your tool.")
        routing.reachable(self.executor)

    def run(
        self, input: Any, /, *, history: Iterable[Message] = (), **options: Unpack[RunOptions]
    ) -> Result:
        """Work on a request. `history` is an earlier result's `messages`.

        The options are those of `Executor.run`. A `run_id` that is in the ledger resumes that run.
        """
        return run_blocking(self._start(BLOCKING, input, history, options))

    async def arun(
        self, input: Any, /, *, history: Iterable[Message] = (), **options: Unpack[RunOptions]
    ) -> Result:
        """As `run`, without blocking the event loop."""
        return await self._start(AWAITING, input, history, options)

    def resume(self, run_id: str, *, principal: Principal | None = None) -> Result:
        """Take up a run where it waited or broke off, in any process that shares the ledger.

        Its principal has the roles that it last had, unless `principal` gives the present ones.
        """
        return run_blocking(self._resume(BLOCKING, run_id, principal))

    async def aresume(self, run_id: str, *, principal: Principal | None = None) -> Result:
        """As `resume`, without blocking the event loop."""
        return await self._resume(AWAITING, run_id, principal)

    def as_tool(self, description: str) -> Tool:
        """This agent as a tool of another, which hands it a request and gets its answer."""
        return routing.SubAgent(self, description)

    def __repr__(self) -> str:
        return f"<Agent {self.name}>"

    async def _start(
        self, driver: Driver, input: Any, history: Iterable[Message], options: RunOptions
    ) -> Result:
        messages = [*history, {"role": "user", "content": to_text(input)}]
        if not all(map(is_message, messages)):
            raise UsageError("history is not a list of messages. Give a result's `messages`.")
        if input is None or not messages[-1]["content"].strip():
            raise UsageError("The request is empty. Say what the agent is to do.")
        run = Run(self.executor, self.name, **options | {"input": options.get("input", input)})
        journal = Journal(run._state, driver)
        if run._state.named:
            with suppress(LedgerError):  # The calls that need the ledger will say so.
                await journal.load()
        if not journal.take_on(messages):
            raise UsageError(
                f"Run {run.run_id!r} is for another request. "
                "Resume it, or give this request a run_id of its own."
            )
        return await self._drive(driver, run, journal)

    async def _resume(self, driver: Driver, run_id: str, principal: Principal | None) -> Result:
        ledger = open_ledger(self.executor._ledger)
        if profile := await driver.query(ledger, ledger_runs.profile_of, ledger, run_id):
            if principal is None and profile["principal"] is not None:
                principal = Principal(profile["principal"], profile["roles"] or ())
            run = Run(self.executor, self.name, run_id=run_id, principal=principal)
            journal = Journal(run._state, driver)
            await journal.load()
            if journal.conversation or journal.ending:
                return await self._drive(driver, run, journal)
        raise UsageError(
            f"The ledger at {ledger.name} has no conversation for run {run_id!r}. "
            "Give the run_id of a result that was waiting, and use the same ledger."
        )

    async def _drive(self, driver: Driver, run: Run, journal: Journal) -> Result:
        if journal.ending:
            return Result(run_id=run.run_id, **journal.ending)
        if driver is BLOCKING:
            with run:
                result = await self._see_through(driver, run, journal)
        else:
            async with run:
                result = await self._see_through(driver, run, journal)
        if result is None:  # raised out here, so that the run does not count as a crash
            raise UsageError(
                f"Run {run.run_id!r} was resumed elsewhere too, and goes on there. "
                "Resume it later to get its result."
            )
        return result

    async def _see_through(self, driver: Driver, run: Run, journal: Journal) -> Result | None:
        assert journal.conversation
        state = run._state
        try:
            result = await self._loop(run, driver, journal, journal.conversation).carry_on()
            if result.status == "waiting":
                await journal.save_or_raise()
                return result
            kept = ("status", "output", "success", "reason")
            journal.ending = {name: getattr(result, name) for name in kept}
            await journal.save()
        except Overtaken:
            return None
        except Exception:
            with suppress(Overtaken):  # so that a resume need not repeat the last turn's calls
                await journal.save()
            raise
        if result.status == "stopped":
            await state.update(driver, state.end, result.reason)
        else:
            output = transcripts.redactor_for(run, result.messages).text(result.output or "")
            await state.update(driver, lambda: run.finish(success=result.success, output=output))
        return result

    def _loop(self, run: Run, driver: Driver, journal: Journal, talk: Conversation) -> Loop:
        return Loop(self, run, driver, journal, talk)


def _whole(name: str, value: int, least: int = 0) -> int:
    if type(value) is not int or value < least:
        raise UsageError(f"{name} is {value!r:.40}. Give a whole number of {least} or more.")
    return value
