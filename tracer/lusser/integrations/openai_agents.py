"""The OpenAI Agents SDK: `Guard(rules).protect(agent)`."""

import copy
import functools
import traceback
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, Unpack

from lusser.agent import confidence as sources
from lusser.agent.replies import ToolCall
from lusser.approvals import Decision
from lusser.context.evidence import Rating
from lusser.errors import RunStopped, ToolFailure, UsageError
from lusser.integrations.common.answers import record_answers
from lusser.integrations.common.extras import from_extra, require_internals
from lusser.integrations.common.guard import BaseGuard, Content, GuardSettings, Rules
from lusser.integrations.common.pauses import Pauses
from lusser.integrations.common.proposal import FrameworkProposal, PauseKept, is_fresh
from lusser.integrations.common.rating import Source
from lusser.integrations.common.turns import begin_turn, end_turn, last_request
from lusser.policy import Policy
from lusser.rules.usage import read_usage
from lusser.runtime.drivers import AWAITING
from lusser.steps import Step

with from_extra("openai-agents"):
    from agents import (
        Agent,
        AgentHooks,
        FunctionTool,
        ModelResponse,
        get_current_trace,
        handoff,
    )
    from agents import agent_tool_state as nested_runs
    from agents import tool as sdk_tools
    from agents.exceptions import AgentsException, ModelBehaviorError
    from agents.items import ToolApprovalItem
    from agents.models import get_default_model

    from lusser.integrations.common.openai_agents_objects import (
        Context,
        handoff_name,
        is_object,
        offer_of,
        rejections_in,
        team_of,
    )

__all__ = ["Guard"]

A = TypeVar("A", bound=Agent[Any])
_VALIDATORS = ("agents.tool", "agents.agent", "agents.mcp.util")  # of arguments, before a tool runs


class Guard(BaseGuard):
    """Puts agents' function tools, those from MCP servers included, under Lusser's guards.

    `protect` follows hand-offs, agents used as tools, and clones. `needs_approval` keeps working,
    and goes through the ledger. A run's conversation is the trace's `group_id`. The SDK hides its
    session, so give `guard.run` `conversation=session.session_id`.

    - Shell, computer, patch and custom tools cannot be guarded.
    - The SDK does not show a guard a failed model request, or the model of a `RunConfig`. Name the
      model on the agent, for the cost to be right.
    - The SDK hides an MCP result's error flag, so such a result counts as ok.
    - An unknown tool ends the SDK's run, unless its `tool_not_found_behavior` is
      "return_error_to_model". A call that was cut off may end it too.
    - A guard knows a tool by its name alone, so it refuses one name in two namespaces.
    - There is no evidence if the server keeps the history, as with `previous_response_id`.
    """

    def __init__(
        self,
        rules: Rules | None = None,
        *,
        policy: Policy | None = None,
        confidence: Source | None = None,
        **settings: Unpack[GuardSettings],
    ) -> None:
        if confidence == "logprobs":
            raise UsageError(
                "The OpenAI Agents SDK drops the log-probabilities of tool calls. "
                'Use confidence="evidence", "stated" or a function.'
            )
        super().__init__(rules, policy=policy, confidence=confidence, **settings)

    def protect(self, agent: A) -> A:
        """Guard this agent in place, with its clones and each that it hands off to or calls."""
        _check_internals()
        for member in team_of(agent, []):
            self._refuse_name_clashes(member.tools)
            guard = getattr(member, "_lusser_guard", None)
            if guard is None:  # The SDK has no hook around a tool, and a clone keeps its class.
                kind = type(member)
                member.__class__ = type(kind.__name__, (_Guarded, kind), {"_lusser_guard": self})
            elif guard is not self:
                raise UsageError(f"Agent {member.name!r} has another guard. Share one among them.")
            if not isinstance(member.hooks, _Hooks):
                member.hooks = _Hooks(self, member.hooks or AgentHooks())
        return agent

    @functools.cached_property
    def _qualified_names(self) -> dict[str, str]:
        return {}

    def _unstated(self, tool: FunctionTool | None, arguments: Any) -> Any:
        """The SDK keeps a call as the model wrote it, with any confidence that it stated."""
        if self._source != "stated" or tool is None:
            return arguments
        return sources.stated(ToolCall(tool.name, arguments), tool.params_json_schema)[0]

    def _refuse_name_clashes(self, tools: Iterable[Any]) -> None:
        """Rules, policies and the ledger know a tool by its name, without its namespace."""
        for tool in tools:
            if isinstance(tool, FunctionTool):
                first = self._qualified_names.setdefault(tool.name, tool.qualified_name)
                if first != tool.qualified_name:
                    raise UsageError(
                        f"Tools {first!r} and {tool.qualified_name!r} have one name, so they would "
                        "share rules and stored results. Rename one with name_override."
                    )


@functools.cache
def _check_internals() -> None:
    """The SDK has no public way to the agent behind a tool or a hand-off, or to a tool's error."""
    agent: Agent[Any] = Agent("probe")
    behind_tool = getattr(agent.as_tool("probe", None), "_agent_instance", None)
    behind_handoff = getattr(handoff(agent), "_agent_ref", None)
    functions = {
        "set_function_tool_failure_error_function": sdk_tools,
        "drop_agent_tool_run_result": nested_runs,
        "get_agent_tool_state_scope": nested_runs,
    }
    present = {
        "FunctionTool._agent_instance": behind_tool is agent,
        "Handoff._agent_ref": callable(behind_handoff) and behind_handoff() is agent,
        **{name: hasattr(module, name) for name, module in functions.items()},
    }
    require_internals("openai-agents", present)


@dataclass
class _HookState:
    """The state that the SDK's hooks share during one turn."""

    tools: dict[str, FunctionTool] = field(default_factory=dict)
    approval_rules: dict[str, Callable[..., Awaitable[bool]]] = field(default_factory=dict)
    began: float = 0
    asked: Content = field(default_factory=Content)
    ratings: dict[str, Rating] = field(default_factory=dict)  # of the last reply's calls, by id
    screened: dict[str, FrameworkProposal | Step] = field(default_factory=dict)

    @staticmethod
    def of(context: Context) -> "_HookState":
        turn: _HookState = vars(context).setdefault("_lusser_turn", _HookState())
        return turn


class _Guarded(Agent[Any]):
    _lusser_guard: Guard

    async def get_all_tools(self, run_context: Context) -> list[Any]:
        guard, turn = self._lusser_guard, _HookState.of(run_context)
        guard.protect(self)  # Hand-offs that form a circle are added late.
        tools = await super().get_all_tools(run_context)
        guard._refuse_name_clashes(tools)
        turn.tools = {tool.name: tool for tool in tools if isinstance(tool, FunctionTool)}
        turn.approval_rules.clear()
        for tool in tools:
            if not isinstance(tool, FunctionTool):
                guard._check_unguardable(tool.name)
        return [_guarded(guard, turn, t) if isinstance(t, FunctionTool) else t for t in tools]


def _guarded(guard: Guard, turn: _HookState, original: FunctionTool) -> FunctionTool:
    raising = _raising_copy(original)

    async def propose(context: Context, arguments: Any, call_id: str) -> FrameworkProposal:
        offer, given = offer_of(original, context, call_id), guard._unstated(original, arguments)
        proposal = FrameworkProposal(guard, AWAITING, original.name, given, call_id, offer)
        with _passing_stops():
            await proposal.with_history()
            await proposal.rate(turn.ratings.get(call_id))
        return proposal

    async def needs_approval(context: Context, arguments: dict[str, Any], call_id: str) -> bool:
        proposal = await propose(context, arguments, call_id)
        with _passing_stops():
            step = await proposal.screen()
        if step and proposal.needs_person(step):
            return True
        turn.screened[call_id] = step or proposal
        return False

    async def invoke(context: Any, arguments: str) -> Any:
        call_id = context.tool_call_id
        screened = turn.screened.pop(call_id, None)  # None if the SDK already had an approval.
        proposal = screened or await propose(context, arguments, call_id)
        if isinstance(proposal, Step):
            return proposal.observation
        if not screened and context.is_tool_approved(original.qualified_name, call_id):
            if context.is_tool_approved(original.qualified_name, "any other call"):
                proposal.answer = Decision(True)  # `always_approve`
            else:
                await proposal.accept_approval()
        pauses, result = Pauses(proposal.call.run), None

        async def execute() -> Any:
            nonlocal result
            paused_before = pauses.held() if not proposal.resumes else {proposal.key}
            try:
                result = await raising.on_invoke_tool(context, guard._unstated(original, arguments))
            except ModelBehaviorError as error:
                if _was_refused_at_the_start(error, context.tool_name):
                    raise ToolFailure("The tool refused these arguments. Nothing ran.") from error
                raise
            if original._agent_instance and not result and pauses.held() - paused_before:
                raise proposal.paused(restarts=False)
            return result

        with _passing_stops():
            step = await proposal.perform(execute)
        if is_fresh(step) or proposal.stays_paused(step):
            return result
        if original._agent_instance and context.tool_call:
            # The inner agent was not resumed, and the SDK would show its pause for ever.
            scope = nested_runs.get_agent_tool_state_scope(context)
            nested_runs.drop_agent_tool_run_result(context.tool_call, scope_id=scope)
        return step.observation

    guarded = _raising_copy(original)
    guarded.on_invoke_tool = invoke
    guarded.timeout_seconds = None
    if guard._source == "stated":
        guarded.params_json_schema = sources.asking_to_state(original.params_json_schema)
    may_wait = guard._tool(original.name, offer_of(original))._may_wait
    guarded.needs_approval = needs_approval if may_wait else False
    if may_wait:
        turn.approval_rules[original.name] = needs_approval
    return guarded


def _raising_copy(tool: FunctionTool) -> FunctionTool:
    """Left as it is, the tool would turn its exception into text before any guard saw it."""
    return sdk_tools.set_function_tool_failure_error_function(copy.copy(tool), None)


def _was_refused_at_the_start(error: ModelBehaviorError, tool: str) -> bool:
    """The same error can come from a call that the tool makes, and so after its effect."""
    _, *frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    only_the_sdk = all(frame.f_globals.get("__name__") in _VALIDATORS for frame in frames)
    return only_the_sdk and str(error).partition(":")[0] == f"Invalid JSON input for tool {tool}"


class _Hooks(AgentHooks[Any]):
    """Lusser's hooks, which also call the agent's own hooks."""

    def __init__(self, guard: Guard, own: AgentHooks[Any]) -> None:
        self._guard, self._own = guard, own
        for name in ("on_handoff", "on_tool_start", "on_tool_end"):
            setattr(self, name, getattr(own, name))

    async def on_start(self, context: Any, agent: Agent[Any]) -> None:
        # The SDK shows a hook neither its session nor its `conversation_id`.
        group = getattr(get_current_trace(), "group_id", None)
        begin_turn(self._guard._current_run(), group, last_request(context.turn_input))
        await self._own.on_start(context, agent)

    async def on_end(self, context: Any, agent: Agent[Any], output: Any) -> None:
        end_turn(self._guard._current_run(), output)
        await self._own.on_end(context, agent, output)

    async def on_llm_start(
        self, context: Context, agent: Agent[Any], system_prompt: str | None, input_items: list[Any]
    ) -> None:
        turn = _HookState.of(context)
        offers = {name: offer_of(tool, context) for name, tool in turn.tools.items()}
        answers = (
            replace(it, arguments=self._guard._unstated(turn.tools.get(it.tool), it.arguments))
            for it in rejections_in(input_items)
        )
        await record_answers(self._guard, answers, offers)
        await self._own.on_llm_start(context, agent, system_prompt, input_items)
        turn.asked = {"messages": input_items, "instructions": system_prompt}
        turn.began = await self._guard._before_model(AWAITING, turn.tools)

    async def on_llm_end(
        self, context: Context, agent: Agent[Any], response: ModelResponse
    ) -> None:
        turn = _HookState.of(context)
        model = agent.model or get_default_model()
        if not isinstance(model, str):
            model = str(getattr(model, "model", type(model).__name__))
        await self._guard._after_model(
            AWAITING,
            turn.began,
            model,
            lambda: turn.asked | {"tools": _definitions(turn), "answer": response.output},
            **read_usage(response.usage),
        )
        known = [*turn.tools, *map(handoff_name, agent.handoffs)]
        calls = [item for item in response.output if item.type == "function_call"]
        if rater := self._guard._rater:
            ours = [ToolCall(c.name, c.arguments, c.call_id) for c in calls if c.name in turn.tools]
            sent = turn.asked | {"tools": _definitions(turn)}
            ratings = await rater.rate(self._guard._current_run(), AWAITING, ours, lambda: sent)
            turn.ratings = {str(call.id): it for call, it in zip(ours, ratings, strict=True)}
        for call in calls:
            asked = (self._guard, AWAITING, call.name, call.arguments, call.call_id)
            if call.name not in known:  # No hook sees a call to a tool that does not exist.
                await FrameworkProposal(*asked, None, known=known).perform()
            elif call.name in turn.approval_rules and not is_object(call.arguments):
                # The SDK would pause without asking the rule. A yes only leads on to the guards.
                if call.arguments.strip():
                    turn.screened[call.call_id] = FrameworkProposal(
                        *asked, offer_of(turn.tools[call.name])
                    )
                elif await turn.approval_rules[call.name](context, {}, call.call_id):
                    continue
                context.approve_tool(ToolApprovalItem(agent, call, tool_name=call.name))
        await self._own.on_llm_end(context, agent, response)


def _definitions(turn: _HookState) -> list[dict[str, Any]]:
    return [
        {"name": name, "description": tool.description, "parameters": tool.params_json_schema}
        for name, tool in turn.tools.items()
    ]


class _SdkRunStopped(RunStopped, AgentsException):
    """The SDK wraps any exception but its own in a UserError."""


class _SdkPauseKept(PauseKept, AgentsException):
    """As `_SdkRunStopped`."""


@contextmanager
def _passing_stops() -> Iterator[None]:
    try:
        yield
    except RunStopped as stop:
        raise _SdkRunStopped(stop.reason) from None
    except PauseKept as error:
        raise _SdkPauseKept(str(error)) from None
