"""Decide, execute, observe: until the model is done, a call waits, or a limit is reached."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from lusser.agent import confidence, plans, repairs, routing, transcripts
from lusser.agent.asking import Asker
from lusser.agent.conversations import Conversation, Journal, Proposal, Result
from lusser.agent.replies import Message, Reply, as_message, as_object
from lusser.arguments.definitions import own_name
from lusser.arguments.schemas import Fault
from lusser.context.call import Call
from lusser.context.outcomes import CUT_OFF, Outcome, failed
from lusser.errors import RunStopped, checked_number
from lusser.execution import pipeline
from lusser.runs import Run
from lusser.runtime.callbacks import report
from lusser.runtime.drivers import Driver
from lusser.tools import Tool
from lusser.util.values import to_text

if TYPE_CHECKING:
    from lusser.agent.agents import Agent

_SLIPS = ("invalid_arguments", "unknown_tool")  # after which a plan still holds


class _GaveUp(Exception):
    """This agent has reached a limit of its own. The run, if it is a caller's, can go on."""


class Loop:
    def __init__(
        self, agent: Agent, run: Run, driver: Driver, journal: Journal, talk: Conversation
    ) -> None:
        self.agent, self.run, self.driver = agent, run, driver
        self.journal, self.talk = journal, talk
        self._asker = Asker(agent.model, run, driver, agent._confidence == "logprobs")
        self._steps_before = len(journal.steps)

    async def carry_on(self) -> Result:
        talk, output = self.talk, None
        try:
            while talk.turn or (output := await self._decide()) is None:
                for proposal in talk.turn:
                    if proposal.status in (None, "waiting"):
                        await self._execute(proposal)
                if any(proposal.status == "waiting" for proposal in talk.turn):
                    return self._result(status="waiting")
                self._observe()
            await self._asker.obey_budget()
            result = await self._verified(self._result(status="completed", output=output))
        except (RunStopped, _GaveUp) as stop:
            result = self._result(status="stopped", reason=stop.args[0], output=output)
        talk.plan.account(self.run, transcripts.redactor_for(self.run, talk.messages))
        return result

    async def _decide(self) -> str | None:
        """The model's answer, or None when it has asked for calls."""
        talk, instructions = self.talk, self.agent.instructions
        system = [{"role": "system", "content": instructions}] if instructions else []
        messages, tools = system + talk.messages, self._offered()
        reply, added = await self._asker.ask(messages, tools)
        turn = await self._propose(reply, messages + added, tools) if reply.calls else []
        talk.messages += [*added, as_message(reply)]
        talk.turn = turn
        if not turn:
            return reply.text
        repairs.link(talk)
        known = filter(None, (self.run._executor.tools.get(it.tool) for it in turn))
        await self.journal.save(join=any(tool._uses_ledger for tool in known))
        return None

    def _offered(self) -> list[Message]:
        tools = self._permitted()
        offered = [tool.definition() for tool in tools.values()]
        if self.agent._confidence == "stated":
            offered = [*map(confidence.asking_to_state, offered, tools.values())]
        if not (self.agent._plans and tools):
            return offered
        planning = plans.planning_tool(tools).definition()
        return [planning] if self.talk.plan.is_due else [*offered, planning]

    def _permitted(self) -> dict[str, Tool]:
        granted = self.run._executor._granted(self.run._state.principal)
        return {name: tool for name, tool in self.run._executor.tools.items() if name in granted}

    async def _propose(
        self, reply: Reply, messages: list[Message], tools: list[Message]
    ) -> list[Proposal]:
        source, known, turn = self.agent._confidence, self.run._executor.tools, []
        acts = not (reply.cut_off or all(self._is_plan(call.name) for call in reply.calls))
        further = self.agent._samples - 1 if source == "agreement" and acts else 0
        others = [(await self._asker.ask(messages, tools))[0] for _ in range(further)]
        odds = confidence.from_logprobs(reply) if source == "logprobs" else []
        for at, call in enumerate(reply.calls):
            arguments, sure = to_text(call.arguments), None
            name = own_name(str(call.name), known)
            if source == "stated":
                arguments, sure = confidence.stated(call, known.get(name))
            elif odds:
                sure = odds[at]
            elif others:
                sure = confidence.agreement(call, others)
            elif callable(source) and acts and not self._is_plan(call.name):
                ask = partial(confidence.from_function, source, messages)
                said = await self.driver.consult(ask, replace(call, name=name))
                sure = checked_number("confidence", said, most=1)
            turn.append(Proposal(str(call.id), name, arguments, sure, reply.cut_off))
        return turn

    async def _execute(self, proposal: Proposal) -> None:
        refusal = None
        if proposal.cut_off:
            refusal = failed("invalid_arguments", CUT_OFF)
        elif self._is_plan(proposal.tool):
            if (refusal := self._adopt_plan(proposal)) is None:
                return
        elif self.agent._plans and self.talk.plan.is_due:
            refusal = failed("unknown_tool", plans.COMES_FIRST)
        run, source = self.run, self.agent._confidence
        call = Call(
            run, self.driver, proposal.tool, proposal.arguments, proposal.confidence, proposal.id
        )
        call.confidence_source = "function" if callable(source) else source
        call.repairs = proposal.repairs
        routing.prepare(call, proposal, self.journal)
        step = await (pipeline.refuse(call, refusal) if refusal else pipeline.perform(call))
        self.journal.steps.append(step)
        proposal.step, proposal.observation = step.step, step.observation
        proposal.status, proposal.failure = step.status, step.failure
        if self.agent._plans and step.status != "waiting" and not refusal:
            self.talk.plan.follow(step.tool, step.ok)

    def _is_plan(self, tool: str) -> bool:
        return self.agent._plans and tool == plans.TOOL

    def _adopt_plan(self, proposal: Proposal) -> Outcome | None:
        if self.talk.plan.made > self.agent._max_replans:
            raise _GaveUp("max_replans")
        given = as_object(proposal.arguments)
        unreadable = [Fault((), "the arguments must be one JSON object")]
        tool = plans.planning_tool(self._permitted())
        arguments = unreadable if given is None else tool._convert(given)
        if isinstance(arguments, list):
            return failed("invalid_arguments", "Correct the plan.", faults=arguments)
        redactor = transcripts.redactor_for(self.run, self.talk.messages)
        self.talk.plan.replace(arguments, self.run, redactor)
        proposal.status, proposal.observation = "ok", plans.NOTED
        return None

    def _observe(self) -> None:
        talk = self.talk
        failures = [proposal for proposal in talk.turn if proposal.failure]
        talk.messages, talk.turn = talk.with_results(), []
        for proposal in failures:
            may_repair = repairs.send_back(talk, proposal, self.agent._max_repairs)
            if self.agent._plans and proposal.failure not in _SLIPS:
                talk.plan.broken_by = f"step {proposal.step} failed ({proposal.failure})"
            elif not may_repair:
                raise _GaveUp("max_repairs")

    async def _verified(self, result: Result) -> Result:
        if self.agent._verifier is None:
            return result
        try:
            verdict = await self.driver.consult(self.agent._verifier, result)
        except Exception as error:
            report("The verifier failed, so the run has no verdict", error)
            return result
        return replace(result, success=None if verdict is None else bool(verdict))

    def _result(self, **ending: Any) -> Result:
        steps = self.journal.steps[self._steps_before :]
        waiting = [step.approval_id for step in steps if step.status == "waiting"]
        return Result(
            run_id=self.run.run_id,
            steps=steps,
            messages=self.talk.with_results(),
            approval_ids=[*dict.fromkeys(filter(None, waiting))],
            **ending,
        )
