"""A model, its instructions and its tools."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, Unpack

from lusser.agent import confidence as sources
from lusser.agent import plans, routing, transcripts
from lusser.agent.conversations import Conversation, ConversationStore, Result, ResumedElsewhere
from lusser.agent.loop import Loop, LoopOptions, Source
from lusser.agent.models import Model
from lusser.agent.replies import Message, is_message
from lusser.context.run import RunContext
from lusser.errors import UsageError
from lusser.executor import Executor, ledger_of
from lusser.ledger import LedgerError
from lusser.ledger import runs as ledger_runs
from lusser.policy import Principal
from lusser.runs import Run, RunOptions, context_of
from lusser.runtime.drivers import AWAITING, BLOCKING, Driver, run_blocking
from lusser.tools import Tool
from lusser.util.values import to_text


class Agent:
    """Drives a model through an executor's guards. Threads and tasks can share one.

    The calls of one reply run in order, and one that fails or waits does not hold back the rest. No
    call runs from a reply that was cut off. An answer that exceeds the budget is "stopped", and is
    not verified. Any function that you give may be sync or async.

    Args:
        tools: A list, or an `Executor` if you need a policy, an approver or a ledger. The model is
            offered only the tools that the principal may call.
        instructions: The system message. Tool results are only ever sent as tool messages.
        confidence: "evidence", "stated", "logprobs", "agreement" or a function. The sources are on
            different scales. "stated" adds the argument `confidence` (or `call_confidence`, if that
            name is taken), and removes it before validation. "logprobs" is the joint probability of
            a call's tokens, so longer calls score lower. "agreement" needs a temperature above 0. A
            function gets the `ToolCall` and the messages, and returns 0 to 1 or None. If it raises
            or returns anything else, the run fails and the call does not run.
        samples: The number of replies for "agreement". Each costs a turn and its tokens, and the
            first is the one that runs.
        max_repairs: How often a failed call may be tried again. At 0, the first failure stops the
            run. A repair is the next call of the same tool, or any next call after an unknown tool.
            A rejected or expired approval and an unknown outcome use up no repair.
        plan: The model must first call one more tool, `plan`, which is not a step. It must plan
            again after a step fails, except for a bad argument or an unknown tool. It may also plan
            again when the facts change.
        max_replans: How often the model may plan again before the run stops.
        verifier: Gets the `Result` when the model answers without a call, and returns the verdict:
            True, False or None. If it raises, there is no verdict.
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
        self._options = LoopOptions(
            confidence,
            verifier,
            plan,
            _whole("samples", samples, least=2),
            _whole("max_repairs", max_repairs),
            _whole("max_replans", max_replans),
        )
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

        The options are those of `Executor.run`. A `run_id` that is in the ledger resumes that run,
        and is an error with another request. A stop is returned in the `Result`, and not raised.
        """
        return run_blocking(self._start(BLOCKING, input, history, options))

    async def arun(
        self, input: Any, /, *, history: Iterable[Message] = (), **options: Unpack[RunOptions]
    ) -> Result:
        """As `run`, without blocking the event loop."""
        return await self._start(AWAITING, input, history, options)

    def resume(self, run_id: str, *, principal: Principal | None = None) -> Result:
        """Take up a run where it waited or broke off, in any process that shares the ledger.

        The model is asked nothing until every waiting call is decided. Permission is checked again,
        with the roles that the principal last had unless `principal` gives the present ones. If two
        processes resume at once, one goes on and the other gets an error.

        A run can also be resumed after a crash or a `ModelError`, if it has a `run_id` of yours or
        has called a tool that uses the ledger. The interrupted turn's other calls may run again.

        The ledger holds the conversation, unredacted, until the run ends. After that it holds the
        answer, until `lusser prune`.
        """
        return run_blocking(self._resume(BLOCKING, run_id, principal))

    async def aresume(self, run_id: str, *, principal: Principal | None = None) -> Result:
        """As `resume`, without blocking the event loop."""
        return await self._resume(AWAITING, run_id, principal)

    def as_tool(self, description: str) -> Tool:
        """This agent as a tool of another, which hands it a request and gets its answer.

        The sub-agent's steps nest under that call, in the same run. It uses the caller's principal,
        budget, deadline, approver, ledger, threshold and callbacks. Every policy on the way must
        grant a call. If the run has `expected_tools`, list the sub-agent there. Across all the
        agents, one name must mean one tool.

        A pause inside the sub-agent is resumed through the outermost agent. A sub-agent that gives
        up, loses its model or fails its verifier is one failed call, and the caller is told which
        of its calls did run.
        """
        return routing.SubAgent(self.name, description, self.executor, self._loop)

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
        run = self.executor.run(self.name, **options | {"input": options.get("input", input)})
        store = ConversationStore(context_of(run).state, driver)
        if context_of(run).state.named:
            with suppress(LedgerError):  # The calls that need the ledger will say so.
                await store.load()
        elif context_of(run).within_trial:
            await store.start_over()
        if not store.begin(messages):
            raise UsageError(
                f"Run {run.run_id!r} is for another request. "
                "Resume it, or give this request a run_id of its own."
            )
        return await self._drive(driver, run, store)

    async def _resume(self, driver: Driver, run_id: str, principal: Principal | None) -> Result:
        ledger = ledger_of(self.executor)
        if profile := await driver.query(ledger, ledger_runs.profile_of, ledger, run_id):
            if principal is None and profile["principal"] is not None:
                principal = Principal(profile["principal"], profile["roles"] or ())
            run = self.executor.run(self.name, run_id=run_id, principal=principal)
            store = ConversationStore(context_of(run).state, driver)
            await store.load()
            if store.conversation or store.ending:
                return await self._drive(driver, run, store)
        raise UsageError(
            f"The ledger at {ledger.name} has no conversation for run {run_id!r}. "
            "Give the run_id of a result that was waiting, and use the same ledger."
        )

    async def _drive(self, driver: Driver, run: Run, store: ConversationStore) -> Result:
        if store.ending:
            return Result(run_id=run.run_id, **store.ending)
        if driver is BLOCKING:
            with run:
                result = await self._work_and_finish(driver, run, store)
        else:
            async with run:
                result = await self._work_and_finish(driver, run, store)
        if result is None:  # raised out here, so that the run does not count as a crash
            raise UsageError(
                f"Run {run.run_id!r} was resumed elsewhere too, and goes on there. "
                "Resume it later to get its result."
            )
        return result

    async def _work_and_finish(
        self, driver: Driver, run: Run, store: ConversationStore
    ) -> Result | None:
        assert store.conversation
        context = context_of(run)
        try:
            result = await self._loop(context, driver, store, store.conversation)
            if result.status == "waiting":
                await store.save_or_raise()
                return result
            kept = ("status", "output", "success", "reason")
            store.ending = {name: getattr(result, name) for name in kept}
            await store.save()
        except ResumedElsewhere:
            return None
        except Exception:
            # Save the conversation, so that a resume need not repeat the last turn's calls.
            with suppress(ResumedElsewhere):
                await store.save()
            raise
        if result.status == "stopped":
            await context.state.end(driver, str(result.reason))
        else:
            output = transcripts.redactor_for(context, result.messages).text(result.output or "")
            await context.finish(driver, result.success, output)
        return result

    async def _loop(
        self, run: RunContext, driver: Driver, store: ConversationStore, conversation: Conversation
    ) -> Result:
        return await Loop(self, self._options, run, driver, store, conversation).until_done()


def _whole(name: str, value: int, least: int = 0) -> int:
    if type(value) is not int or value < least:
        raise UsageError(f"{name} is {value!r:.40}. Give a whole number of {least} or more.")
    return value
