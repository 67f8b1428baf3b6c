"""Pydantic AI: `Agent(..., capabilities=[Guard(rules)])`."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Unpack

from opentelemetry.metrics import NoOpMeterProvider
from opentelemetry.trace import NoOpTracerProvider
from pydantic import ValidationError

from lusser.agent import confidence as sources
from lusser.agent.replies import ToolCall, as_object
from lusser.context.evidence import Rating
from lusser.integrations.common.answers import Answer, Kind, record_answers
from lusser.integrations.common.extras import from_extra, require_internals
from lusser.integrations.common.guard import (
    BaseGuard,
    Content,
    FrameworkTool,
    GuardSettings,
    Rules,
    reported_failure,
)
from lusser.integrations.common.pauses import distinct_ids
from lusser.integrations.common.proposal import FrameworkProposal, faults_of, is_fresh
from lusser.integrations.common.rating import KEPT_AS, Source, kept_rating, to_keep
from lusser.integrations.common.turns import begin_turn, end_turn
from lusser.policy import Policy
from lusser.rules.usage import read_usage
from lusser.runtime.drivers import AWAITING
from lusser.util.values import to_json

with from_extra("pydantic-ai"):
    from pydantic_ai import (
        AgentRunResult,
        DeferredToolRequests,
        InstrumentationSettings,
        RunContext,
        ToolReturn,
    )
    from pydantic_ai import exceptions as signals
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
    from pydantic_ai.messages import (
        InstructionPart,
        ModelMessage,
        ModelResponse,
        ToolCallPart,
        ToolReturnPart,
    )
    from pydantic_ai.models import ModelRequestContext
    from pydantic_ai.tools import ToolDefinition

__all__ = ["Guard"]

_NEEDS_APPROVAL = "lusser.needs_approval"
# A call that is "interrupted" or "skipped" was dropped, and nobody has answered it.
_ANSWERS: dict[str, Kind] = {
    "success": "success",
    "denied": "denied",
    "failed": "failed",
    "retried": "failed",
}
_REPORTED = (signals.ToolRetryError, signals.ToolFailedError, signals.ToolRetriesExceeded)


class Guard(BaseGuard, AbstractCapability[Any]):
    """Puts all of an agent's tools under Lusser's guards.

    A run's conversation is the `conversation_id`. `requires_approval` keeps working, and goes
    through the ledger. The result that you give for a `CallDeferred` settles its call as done. A
    paused call's `metadata` has its `confidence` and `signals`.

    External tools cannot be guarded. Log-probabilities need a chat completions server. After a call
    that was cut off, Pydantic AI may end the run with an error of its own.
    """

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(
        self,
        rules: Rules | None = None,
        *,
        policy: Policy | None = None,
        confidence: Source | None = None,
        **settings: Unpack[GuardSettings],
    ) -> None:
        # Only a private member says who approved a call. It is needed to refuse self-approval.
        fields = {field.name for field in dataclasses.fields(RunContext)}
        require_internals("pydantic-ai-slim", {"RunContext._answered_by": "_answered_by" in fields})
        super().__init__(rules, policy=policy, confidence=confidence, **settings)

    def get_ordering(self) -> CapabilityOrdering:
        """Innermost, so that no other capability can repeat or alter a call that has passed."""
        return CapabilityOrdering(position="innermost")

    async def before_run(self, ctx: RunContext[Any]) -> None:
        parts = [ctx.prompt] if isinstance(ctx.prompt, str) else ctx.prompt or ()
        request = "\n".join(part for part in parts if isinstance(part, str))
        begin_turn(self._current_run(), ctx.conversation_id, request)

    async def after_run(
        self, ctx: RunContext[Any], *, result: AgentRunResult[Any]
    ) -> AgentRunResult[Any]:
        if not isinstance(result.output, DeferredToolRequests):
            end_turn(self._current_run(), result.output)
        return result

    async def prepare_tools(
        self, ctx: RunContext[Any], tool_defs: list[ToolDefinition]
    ) -> list[ToolDefinition]:
        """Take over `requires_approval`, so that the ledger knows of those requests too."""
        for tool in tool_defs:
            if tool.kind == "external":
                self._check_unguardable(tool.name)
        return [
            replace(tool, kind="function", metadata=(tool.metadata or {}) | {_NEEDS_APPROVAL: True})
            if tool.kind == "unapproved"
            else tool
            for tool in tool_defs
        ]

    async def wrap_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, handler: Any
    ) -> ModelResponse:
        tools = {tool.name: tool for tool in ctx.tool_manager.tool_defs} if ctx.tool_manager else {}
        offers = {name: _offer(tool) for name, tool in tools.items()}
        await record_answers(self, _answers(request_context.messages), offers)
        began = await self._before_model(AWAITING, tools)
        # The handler writes the request that it was given back onto `request_context`.
        rated = replace(request_context) if self._source == "stated" else request_context
        model = request_context.model
        try:
            response: ModelResponse = await handler(self._asking(request_context))
        except Exception as error:
            asked = functools.partial(_content, request_context, None)
            await self._after_model(AWAITING, began, model.model_name, asked, error=error)
            raise
        calls = response.tool_calls
        for call, id in zip(calls, distinct_ids(call.tool_call_id for call in calls), strict=True):
            call.tool_call_id = id
        await self._after_model(
            AWAITING,
            began,
            response.model_name or model.model_name,
            functools.partial(_content, request_context, response),
            provider=model.system,
            **read_usage(response.usage),
            finish_reason=response.finish_reason,
        )
        if self._rater:
            await self._rate(rated, response)
        for call in calls:  # No hook sees a call to a tool that does not exist.
            if call.tool_name not in tools:
                unknown = (call.tool_name, call.args, call.tool_call_id)
                await FrameworkProposal(self, AWAITING, *unknown, None, known=tools).perform()
        return response

    async def wrap_tool_validate(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: Any,
        handler: Any,
    ) -> Any:
        proposal = await self._proposal(ctx, call, tool_def)
        if _was_cut_off(ctx, call):
            raise signals.ToolFailed((await proposal.refuse_cut_off()).observation)
        try:
            return await handler(args)
        except ValidationError as error:
            proposal.faults = faults_of(error)
        except signals.ModelRetry as error:
            proposal.faults = [error.message]
        # Not ModelRetry, whose second in a row would end the run: Lusser's budget decides that.
        raise signals.ToolFailed((await proposal.perform()).observation)

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: Any,
        handler: Any,
    ) -> Any:
        proposal = await self._proposal(ctx, call, tool_def)
        if ctx.tool_call_approved:
            await proposal.accept_approval(ctx._answered_by)
        result: Any = None

        async def execute() -> Any:
            nonlocal result
            try:
                result = await handler(args)
            except (signals.ApprovalRequired, signals.CallDeferred) as pause:
                result = pause
                raise proposal.paused() from None
            except signals.SkipToolExecution as skip:
                result = skip.result
            except _REPORTED as error:
                raise reported_failure(proposal.tool, str(error.__cause__ or error)) from error
            return result.return_value if isinstance(result, ToolReturn) else result

        step = await proposal.perform(execute)
        if is_fresh(step):
            return result
        if step.ok:
            return step.observation
        if proposal.needs_person(step):
            raise signals.ApprovalRequired(proposal.request(step.approval_id))
        raise result if proposal.stays_paused(step) else signals.ToolFailed(step.observation)

    async def _proposal(
        self, ctx: RunContext[Any], call: ToolCallPart, tool: ToolDefinition
    ) -> FrameworkProposal:
        last = _last_response(ctx.messages) if ctx.tool_call_approved else None
        written = {c.tool_call_id: c.args or {} for c in last.tool_calls} if last else {}
        asked = (call.tool_name, call.args, call.tool_call_id, _offer(tool))
        made = FrameworkProposal(self, AWAITING, *asked, unedited=written.get(call.tool_call_id))
        await made.with_history(answered=ctx.tool_call_approved)
        if self._rater:
            await made.rate(await self._rating(ctx, call))
        return made

    def _asking(self, request: ModelRequestContext) -> ModelRequestContext:
        """The request, with whatever the source of confidence needs of the model."""
        if self._source == "logprobs":
            settings: Any = {**(request.model_settings or {}), "openai_logprobs": True}
            return replace(request, model_settings=settings)
        if self._source != "stated":
            return request
        given, schemas = request.model_request_parameters, _schemas(request)
        tools = [
            replace(tool, parameters_json_schema=sources.asking_to_state(schemas[tool.name]))
            for tool in given.function_tools
        ]
        return replace(
            request,
            messages=[_as_stated(message, schemas) for message in request.messages],
            model_request_parameters=replace(given, function_tools=tools),
        )

    async def _rate(self, request: ModelRequestContext, response: ModelResponse) -> None:
        assert self._rater
        schemas = _schemas(request)
        parts = [part for part in response.tool_calls if part.tool_name in schemas]
        calls, asked = [*map(_call, parts)], functools.partial(_content, request, None)
        tokens = (response.provider_details or {}).get("logprobs")
        if ratings := await self._rater.rate(self._current_run(), AWAITING, calls, asked, tokens):
            response.metadata = (response.metadata or {}) | {KEPT_AS: to_keep(calls, ratings)}
        for part in parts if self._source == "stated" else ():
            part.args = sources.stated(_call(part), schemas[part.tool_name])[0]

    async def _rating(self, ctx: RunContext[Any], call: ToolCallPart) -> Rating:
        """A call that came from a history which the guard never saw is rated here."""
        assert self._rater
        last = _last_response(ctx.messages)
        if kept := kept_rating(last.metadata if last else None, call.tool_call_id):
            return kept
        asked = functools.partial(Content, messages=_converted(ctx.messages))
        return (await self._rater.rate(self._current_run(), AWAITING, [_call(call)], asked))[0]


def _call(part: ToolCallPart) -> ToolCall:
    return ToolCall(part.tool_name, part.args or {}, part.tool_call_id)


def _schemas(request: ModelRequestContext) -> dict[str, Any]:
    tools = request.model_request_parameters.function_tools
    return {tool.name: tool.parameters_json_schema for tool in tools}


def _as_stated(message: ModelMessage, schemas: dict[str, Any]) -> ModelMessage:
    """A model that saw its earlier calls without their confidence would leave it out too."""
    if not isinstance(message, ModelResponse):
        return message
    parts = [*message.parts]
    for at, part in enumerate(parts):
        if isinstance(part, ToolCallPart) and part.tool_name in schemas:
            kept = kept_rating(message.metadata, part.tool_call_id)
            if kept and kept.confidence is not None:
                said = {sources.stated_field(schemas[part.tool_name]): kept.confidence}
                parts[at] = replace(part, args=to_json((as_object(part.args or {}) or {}) | said))
    return replace(message, parts=parts)


def _last_response(messages: Sequence[ModelMessage]) -> ModelResponse | None:
    return next((m for m in reversed(messages) if isinstance(m, ModelResponse)), None)


def _was_cut_off(ctx: RunContext[Any], call: ToolCallPart) -> bool:
    last = _last_response(ctx.messages)
    return last is not None and last.finish_reason == "length" and call in last.tool_calls


def _answers(messages: Sequence[ModelMessage]) -> Iterator[Answer]:
    """The answers to the latest calls only, since an earlier call may have had the same id."""
    results: dict[str, ToolReturnPart] = {}
    for message in reversed(messages):
        if isinstance(message, ModelResponse):
            for call in message.tool_calls:
                part = results.get(call.tool_call_id)
                if part and (kind := _ANSWERS.get(part.outcome)):
                    text = part.model_response_str()
                    yield Answer(call.tool_call_id, call.tool_name, call.args, text, kind)
            return
        results |= {p.tool_call_id: p for p in message.parts if isinstance(p, ToolReturnPart)}


def _content(request: ModelRequestContext, response: ModelResponse | None) -> Content:
    given = request.model_request_parameters
    return {
        "messages": _converted(request.messages),
        "instructions": InstructionPart.join(given.instruction_parts or []),
        "tools": [
            {
                "name": it.name,
                "description": it.description,
                "parameters": it.parameters_json_schema,
            }
            for it in (*given.function_tools, *given.output_tools)
        ],
        "answer": response and _converted([response]),
    }


def _converted(messages: list[ModelMessage]) -> list[Any]:
    converted: list[Any] = _converter().messages_to_otel_messages(messages)
    for part in (part for message in converted for part in message["parts"]):
        if "result" in part:  # The conventions call it the response.
            part["response"] = part.pop("result")
    return converted


@functools.cache
def _converter() -> InstrumentationSettings:
    """Only its conversion of messages to the GenAI conventions is used."""
    return InstrumentationSettings(
        tracer_provider=NoOpTracerProvider(),
        meter_provider=NoOpMeterProvider(),
        include_binary_content=False,
        version=6,
    )


def _offer(tool: ToolDefinition) -> FrameworkTool:
    needs_approval = _NEEDS_APPROVAL in (tool.metadata or {})
    return FrameworkTool(
        tool.parameters_json_schema, {"needs_approval": True} if needs_approval else {}
    )
