"""Decide, execute, observe: until the model is done, a call waits, or a limit is reached."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Protocol

from lusser.agent import confidence, plans, repairs, routing, transcripts
from lusser.agent.asking import ModelRequests
from lusser.agent.conversations import Conversation, ConversationStore, ModelProposal, Result
from lusser.agent.models import Model
from lusser.agent.replies import Message, Reply, ToolCall, as_message, as_object
from lusser.arguments.definitions import own_name
from lusser.arguments.schemas import Fault
from lusser.context.call import Call, Proposal
from lusser.context.evidence import EVIDENCE, Rating
from lusser.context.outcomes import CUT_OFF, Outcome, failed
from lusser.context.run import RunContext
from lusser.errors import RunStopped, checked_number
from lusser.execution import pipeline
from lusser.runtime.callbacks import log_failure
from lusser.runtime.drivers import Driver
from lusser.runtime.scope import enclosing_call
from lusser.telemetry.messages import read_messages
from lusser.util.values import to_text

Source = (
    Literal["stated", "logprobs", "agreement", "evidence"]
    | Callable[[ToolCall, list[Message]], Any]
)
_CORRECTABLE = ("invalid_arguments", "unknown_tool")  # failures that need no new plan


class _AgentLimitReached(Exception):
    """The agent reached `max_repairs` or `max_replans`. A calling agent's run can continue."""


class AgentSettings(Protocol):
    """The public attributes of an `Agent` that the loop reads."""

    model: Model
    instructions: str | None


@dataclass(frozen=True)
class LoopOptions:
    """As `Agent` takes them."""

    confidence: Source | None
    verifier: Callable[[Result], Any] | None
    plans: bool
    samples: int
    max_repairs: int
    max_replans: int


class Loop:
    def __init__(
        self,
        agent: AgentSettings,
        options: LoopOptions,
        run: RunContext,
        driver: Driver,
        store: ConversationStore,
        conversation: Conversation,
    ) -> None:
        self.agent, self.options, self.run, self.driver = agent, options, run, driver
        self.store, self.conversation = store, conversation
        self._requests = ModelRequests(agent.model, run, driver, options.confidence == "logprobs")
        self._steps_before = len(store.steps)

    async def until_done(self) -> Result:
        conversation, output = self.conversation, None
        try:
            while conversation.turn or (output := await self._decide()) is None:
                for proposal in conversation.turn:
                    if proposal.status in (None, "waiting"):
                        await self._execute(proposal)
                if any(proposal.status == "waiting" for proposal in conversation.turn):
                    return self._result(status="waiting")
                self._observe()
            await self._requests.obey_budget()
            result = await self._verified(self._result(status="completed", output=output))
        except (RunStopped, _AgentLimitReached) as stop:
            result = self._result(status="stopped", reason=stop.args[0], output=output)
        conversation.plan.account(
            self.run, transcripts.redactor_for(self.run, conversation.messages)
        )
        return result

    async def _decide(self) -> str | None:
        """The model's answer, or None when it has asked for calls."""
        conversation, instructions = self.conversation, self.agent.instructions
        system = [{"role": "system", "content": instructions}] if instructions else []
        messages, tools = system + conversation.messages, self._offered()
        reply, added = await self._requests.ask(messages, tools)
        turn = await self._propose(reply, messages + added, tools) if reply.calls else []
        conversation.messages += [*added, as_message(reply)]
        conversation.turn = turn
        if not turn:
            return reply.text
        repairs.link(conversation)
        known = filter(None, (self.run.tools.get(it.tool) for it in turn))
        await self.store.save(join=any(tool._uses_ledger for tool in known))
        return None

    def _offered(self) -> list[Message]:
        tools = self.run.permitted_tools()
        offered = [tool.definition() for tool in tools.values()]
        if self.options.confidence == "stated":
            for function in (definition["function"] for definition in offered):
                function["parameters"] = confidence.asking_to_state(function["parameters"])
        if not (self.options.plans and tools):
            return offered
        planning = plans.planning_tool(tools).definition()
        return [planning] if self.conversation.plan.is_due else [*offered, planning]

    async def _propose(
        self, reply: Reply, messages: list[Message], tools: list[Message]
    ) -> list[ModelProposal]:
        source, known, turn = self.options.confidence, self.run.tools, []
        acts = not (reply.cut_off or all(self._is_plan(call.name) for call in reply.calls))
        further = self.options.samples - 1 if source == "agreement" and acts else 0
        others = [(await self._requests.ask(messages, tools))[0] for _ in range(further)]
        odds = confidence.from_logprobs(reply) if source == "logprobs" else []
        for at, call in enumerate(reply.calls):
            arguments, sure = to_text(call.arguments), None
            name = own_name(str(call.name), known)
            if source == "stated":
                arguments, sure = confidence.stated(
                    call, known[name].schema if name in known else {}
                )
            elif odds:
                sure = odds[at]
            elif others:
                sure = confidence.agreement(call, others)
            elif callable(source) and acts and not self._is_plan(call.name):
                ask = partial(confidence.from_function, source, messages)
                said = await self.driver.consult(ask, replace(call, name=name))
                sure = checked_number("confidence", said, most=1)
            turn.append(ModelProposal(str(call.id), name, arguments, sure, reply.cut_off))
        return turn

    async def _execute(self, proposal: ModelProposal) -> None:
        refusal = None
        if proposal.cut_off:
            refusal = failed("invalid_arguments", CUT_OFF)
        elif self._is_plan(proposal.tool):
            if (refusal := self._adopt_plan(proposal)) is None:
                return
        elif self.options.plans and self.conversation.plan.is_due:
            refusal = failed("unknown_tool", plans.COMES_FIRST)
        source = self.options.confidence or self.run.executor.confidence
        asked = Proposal(
            proposal.tool,
            proposal.arguments,
            proposal.confidence,
            proposal.id,
            confidence_source="function" if callable(source) else source,
            repairs=proposal.repairs,
        )
        call = Call(self.run, self.driver, asked)
        if source == EVIDENCE and not refusal:
            call.rate(self._by_evidence(proposal), EVIDENCE)
        handler = routing.prepare(call, proposal, self.store)
        if handler and enclosing_call() is None:  # The sub-agent may rate its calls by evidence.
            self.run.state.top_messages = self._messages()
        step = await (
            pipeline.refuse(call, refusal) if refusal else pipeline.perform(call, handler)
        )
        self.store.steps.append(step)
        proposal.step, proposal.observation = step.step, step.observation
        proposal.status, proposal.failure = step.status, step.failure
        if self.options.plans and step.status != "waiting" and not refusal:
            self.conversation.plan.follow(step.tool, step.ok)

    def _messages(self) -> list[Message]:
        instructions = read_messages(self.agent.instructions, "system")
        return instructions + read_messages(self.conversation.messages, "user")

    def _by_evidence(self, proposal: ModelProposal) -> Rating:
        evidence = confidence.evidence_in(
            self.run, self._messages(), self._offered(), self.run.tools
        )
        return evidence.rate(proposal.tool, as_object(proposal.arguments))

    def _is_plan(self, tool: str) -> bool:
        return self.options.plans and tool == plans.TOOL

    def _adopt_plan(self, proposal: ModelProposal) -> Outcome | None:
        if self.conversation.plan.made > self.options.max_replans:
            raise _AgentLimitReached("max_replans")
        given = as_object(proposal.arguments)
        unreadable = [Fault((), "the arguments must be one JSON object")]
        tool = plans.planning_tool(self.run.permitted_tools())
        arguments = unreadable if given is None else tool._convert(given)
        if isinstance(arguments, list):
            return failed("invalid_arguments", "Correct the plan.", faults=arguments)
        redactor = transcripts.redactor_for(self.run, self.conversation.messages)
        self.conversation.plan.replace(arguments, self.run, redactor)
        proposal.status, proposal.observation = "ok", plans.NOTED
        return None

    def _observe(self) -> None:
        conversation = self.conversation
        failures = [proposal for proposal in conversation.turn if proposal.failure]
        conversation.messages, conversation.turn = conversation.with_results(), []
        for proposal in failures:
            may_repair = repairs.send_back(conversation, proposal, self.options.max_repairs)
            if self.options.plans and proposal.failure not in _CORRECTABLE:
                conversation.plan.broken_by = f"step {proposal.step} failed ({proposal.failure})"
            elif not may_repair:
                raise _AgentLimitReached("max_repairs")

    async def _verified(self, result: Result) -> Result:
        if self.options.verifier is None:
            return result
        try:
            verdict = await self.driver.consult(self.options.verifier, result)
        except Exception as error:
            log_failure("The verifier failed, so the run has no verdict", error)
            return result
        return replace(result, success=None if verdict is None else bool(verdict))

    def _result(self, **ending: Any) -> Result:
        steps = self.store.steps[self._steps_before :]
        waiting = [step.approval_id for step in steps if step.status == "waiting"]
        return Result(
            run_id=self.run.state.run_id,
            steps=steps,
            messages=self.conversation.with_results(),
            approval_ids=[*dict.fromkeys(filter(None, waiting))],
            **ending,
        )
