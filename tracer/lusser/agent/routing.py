"""An agent as another's tool: in the caller's run, and within the caller's permission."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from lusser.agent.conversations import Conversation, ConversationStore, ModelProposal, Result
from lusser.agent.errors import ModelError
from lusser.context.call import Call
from lusser.context.outcomes import Outcome, failed, waiting
from lusser.context.run import RunContext, current_run
from lusser.errors import RunStopped, UsageError
from lusser.execution.attempts import Handler
from lusser.executor import Executor
from lusser.runtime.drivers import BLOCKING, Driver, run_blocking
from lusser.steps import Step
from lusser.tools import Tool

RunLoop = Callable[[RunContext, Driver, ConversationStore, Conversation], Awaitable[Result]]
_SCHEMA = {
    "type": "object",
    "properties": {
        "request": {"type": "string", "description": "What to do, with every detail it needs."}
    },
    "required": ["request"],
    "additionalProperties": False,
}


class SubAgent(Tool):
    def __init__(self, name: str, description: str, executor: Executor, loop: RunLoop) -> None:
        super().__init__(self._in_current_run, name=name, description=description)
        self._executor, self._loop, self._given_schema = executor, loop, _SCHEMA
        self._reaches = reachable(executor)

    def _in_current_run(self, request: str) -> Outcome:
        """For a caller that is not an `Agent`, and so keeps no conversation."""
        if (run := current_run()) is None:
            raise UsageError(f"{self.name!r} is being called outside a run. Use its agent's run().")
        store, proposal = ConversationStore(None, BLOCKING), ModelProposal("", self.name, "")
        return run_blocking(self._work(run, BLOCKING, store, proposal, request))

    async def _work(
        self,
        caller: RunContext,
        driver: Driver,
        store: ConversationStore,
        proposal: ModelProposal,
        request: str,
    ) -> Outcome:
        proposal.inner = proposal.inner or Conversation([{"role": "user", "content": request}])
        policies = (*caller.sub_agent_policies, self._executor.policy)
        run = replace(caller, tools=self._executor.tools, sub_agent_policies=policies)
        before = len(store.steps)
        try:
            result = await self._loop(run, driver, store, proposal.inner)
        except ModelError as error:
            return _unfinished(f"its model failed: {error.kind}", store.steps[before:], error)
        return _outcome(result, run)


def prepare(call: Call, proposal: ModelProposal, store: ConversationStore) -> Handler | None:
    """For a sub-agent: continue its step, and give a handler that keeps its conversation."""
    if not (call.known and isinstance(call.tool, SubAgent)):
        return None
    call.number, call.same_step = proposal.step, bool(proposal.step)
    work = partial(call.tool._work, call.run, call.driver, store, proposal)
    return (lambda request: run_blocking(work(request))) if call.driver is BLOCKING else work


def reachable(executor: Executor) -> dict[str, Tool]:
    """Its tools, and its sub-agents' tools. The ledger and policies know each only by name."""
    found: dict[str, Tool] = {}
    for outer in executor.tools.values():
        for tool in (outer, *outer._reaches.values()):
            if _rules(found.setdefault(tool.name, tool)) != _rules(tool):
                raise UsageError(
                    f"Two different tools of an agent and its sub-agents are named {tool.name!r}. "
                    "Give one another name."
                )
    return found


def _rules(tool: Tool) -> object:
    if isinstance(tool, SubAgent):
        return tool._loop
    return {name: value for name, value in vars(tool).items() if not name.startswith("_")}


def _outcome(result: Result, run: RunContext) -> Outcome:
    if result.status == "waiting":
        return waiting("One of this agent's calls waits for a person. Do not repeat the request.")
    if result.status == "stopped":
        if run.state.ended:
            raise RunStopped(run.state.ended)
        return _unfinished(str(result.reason), result.steps)
    if result.success is False:
        return _unfinished("its work did not pass the check", result.steps)
    return Outcome("ok", result.output)


def _unfinished(why: str, steps: list[Step], error: Exception | None = None) -> Outcome:
    done = ", ".join(dict.fromkeys(step.tool for step in steps if step.ok))
    effects = f" These of its calls did run: {done}." if done else ""
    return failed("tool_error", f"The agent did not finish ({why}).{effects}", error=error)
