"""An agent as another's tool: in the caller's run, and within the caller's permission."""

from __future__ import annotations

import copy
import inspect
from functools import partial
from typing import TYPE_CHECKING, Any

from lusser.agent.conversations import Conversation, Journal, Proposal, Result
from lusser.agent.errors import ModelError
from lusser.context.call import Call
from lusser.context.outcomes import Outcome, failed, waiting
from lusser.errors import RunStopped, UsageError
from lusser.executor import Executor
from lusser.policy import Condition, Granted, Principal
from lusser.runs import Run
from lusser.runtime.drivers import BLOCKING, Driver, run_blocking
from lusser.runtime.scope import current_scope
from lusser.steps import Step
from lusser.tools import Tool

if TYPE_CHECKING:
    from lusser.agent.agents import Agent

_SCHEMA = {
    "type": "object",
    "properties": {
        "request": {"type": "string", "description": "What to do, with every detail it needs."}
    },
    "required": ["request"],
    "additionalProperties": False,
}


class SubAgent(Tool):
    def __init__(self, agent: Agent, description: str) -> None:
        super().__init__(self._in_current_run, name=agent.name, description=description)
        self._agent, self._given_schema = agent, _SCHEMA
        self._reaches = reachable(agent.executor)

    def _in_current_run(self, request: str) -> Outcome:
        """For a caller that is not an `Agent`, and so keeps no conversation."""
        if (scope := current_scope()) is None:
            raise UsageError(f"{self.name!r} is being called outside a run. Use its agent's run().")
        journal, proposal = Journal(None, BLOCKING), Proposal("", self.name, "")
        return run_blocking(self._work(scope.run, BLOCKING, journal, proposal, request))

    async def _work(
        self, caller: Run, driver: Driver, journal: Journal, proposal: Proposal, request: str
    ) -> Outcome:
        proposal.inner = proposal.inner or Conversation([{"role": "user", "content": request}])
        run = copy.copy(caller)  # Its state and its spans are the caller's.
        run._executor = _Narrowed(caller._executor, self._agent.executor)
        before = len(journal.steps)
        try:
            result = await self._agent._loop(run, driver, journal, proposal.inner).carry_on()
        except ModelError as error:
            return _unfinished(f"its model failed: {error.kind}", journal.steps[before:], error)
        return _outcome(result, run)


def prepare(call: Call, proposal: Proposal, journal: Journal) -> None:
    """Have a sub-agent keep its conversation inside its caller's, and take it up from there."""
    tool = call.run._executor.tools.get(call.name)
    if isinstance(tool, SubAgent):
        work = partial(tool._work, call.run, call.driver, journal, proposal)
        blocks = call.driver is BLOCKING
        call.handler = (lambda request: run_blocking(work(request))) if blocks else work
        call.number, call.same_step = proposal.step, bool(proposal.step)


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
        return tool._agent
    return {name: value for name, value in vars(tool).items() if not name.startswith("_")}


def _outcome(result: Result, run: Run) -> Outcome:
    if result.status == "waiting":
        return waiting("One of this agent's calls waits for a person. Do not repeat the request.")
    if result.status == "stopped":
        if run._state.ended:
            raise RunStopped(run._state.ended)
        return _unfinished(str(result.reason), result.steps)
    if result.success is False:
        return _unfinished("its work did not pass the check", result.steps)
    return Outcome("ok", result.output)


def _unfinished(why: str, steps: list[Step], error: Exception | None = None) -> Outcome:
    done = ", ".join(dict.fromkeys(step.tool for step in steps if step.ok))
    effects = f" These of its calls did run: {done}." if done else ""
    return failed("tool_error", f"The agent did not finish ({why}).{effects}", error=error)


class _Narrowed(Executor):
    """The caller's executor with a sub-agent's tools, of which each policy must grant a call."""

    def __init__(self, caller: Executor, own: Executor) -> None:
        vars(self).update(vars(caller))
        above = caller._judges if isinstance(caller, _Narrowed) else [caller]
        self._judges: list[Executor] = [*above, own]
        self.tools, self.policy = own.tools, caller.policy or own.policy

    def _granted(self, principal: Principal | None) -> Granted:
        grants = [judge._granted(principal) for judge in self._judges if judge.policy]
        return {
            name: _all_of([granted[name] for granted in grants])
            for name in self.tools
            if all(name in granted for granted in grants)
        }


def _all_of(choices: list[list[Condition | bool]]) -> list[Condition | bool]:
    """One condition from each list must hold."""
    choices = [conditions for conditions in choices if True not in conditions]

    async def holds(arguments: dict[str, Any]) -> bool:
        for conditions in choices:
            for condition in filter(callable, conditions):
                answer = condition(arguments)
                if await answer if inspect.isawaitable(answer) else answer:
                    break
            else:
                return False
        return True

    return [holds] if len(choices) > 1 else choices[0] if choices else [True]
