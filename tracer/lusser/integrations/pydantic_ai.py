"""Pydantic AI: `Agent(..., capabilities=[Guard(rules)])`."""

from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from lusser.calls.drivers import AWAITING
from lusser.failures import Paused
from lusser.integrations.common.extras import from_extra
from lusser.integrations.common.guard import BaseGuard, Offer, reported_failure
from lusser.integrations.common.proposal import Proposal, faults_of, is_fresh, record_declined

with from_extra("pydantic-ai"):
    from pydantic_ai import RunContext, ToolReturn
    from pydantic_ai import exceptions as signals
    from pydantic_ai.capabilities import AbstractCapability
    from pydantic_ai.messages import ModelResponse, ToolCallPart, ToolReturnPart
    from pydantic_ai.models import ModelRequestContext
    from pydantic_ai.tools import ToolDefinition

__all__ = ["Guard"]

_NEEDS_APPROVAL = "lusser.needs_approval"
_REPORTED = (signals.ToolRetryError, signals.ToolFailedError, signals.ToolRetriesExceeded)


class Guard(BaseGuard, AbstractCapability[Any]):
    """Puts all of an agent's tools under Lusser's guards."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    async def prepare_tools(
        self, ctx: RunContext[Any], tool_defs: list[ToolDefinition]
    ) -> list[ToolDefinition]:
        """Take over `requires_approval`, so that the ledger knows of those requests too."""
        for tool in tool_defs:
            if tool.kind == "external":
                self._beyond_reach(tool.name)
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
        results = {
            part.tool_call_id: part.model_response_str()
            for message in request_context.messages
            for part in message.parts
            if isinstance(part, ToolReturnPart) and part.outcome != "success"
        }
        await record_declined(self, results, {name: _offer(tool) for name, tool in tools.items()})
        began = await self._before_model(AWAITING, tools)
        model = request_context.model
        try:
            response: ModelResponse = await handler(request_context)
        except Exception as error:
            await self._after_model(AWAITING, began, model.model_name, error=error)
            raise
        usage = response.usage
        await self._after_model(
            AWAITING,
            began,
            response.model_name or model.model_name,
            provider=model.system,
            input_tokens=usage.input_tokens or None,  # It says 0 where the API said nothing.
            output_tokens=usage.output_tokens if usage.input_tokens else None,
            cache_read_tokens=usage.cache_read_tokens or None,
            cache_write_tokens=usage.cache_write_tokens or None,
            finish_reason=response.finish_reason,
        )
        for call in response.tool_calls:  # No hook sees a call to a tool that does not exist.
            if call.tool_name not in tools:
                asked = (call.tool_name, call.args, call.tool_call_id)
                await Proposal(self, AWAITING, *asked, None, known=tools).perform()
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
        proposal = self._proposal(call, tool_def)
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
        proposal = self._proposal(call, tool_def)
        if ctx.tool_call_approved:
            await proposal.take_yes(getattr(ctx, "_answered_by", None))
        result: Any = None

        async def execute() -> Any:
            nonlocal result
            try:
                result = await handler(args)
            except (signals.ApprovalRequired, signals.CallDeferred) as pause:
                result = pause
                raise Paused from None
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
            raise signals.ApprovalRequired(await AWAITING.block(proposal.request, step.approval_id))
        raise (
            result if step.status == "waiting" and result else signals.ToolFailed(step.observation)
        )

    def _proposal(self, call: ToolCallPart, tool: ToolDefinition) -> Proposal:
        return Proposal(self, AWAITING, call.tool_name, call.args, call.tool_call_id, _offer(tool))


def _was_cut_off(ctx: RunContext[Any], call: ToolCallPart) -> bool:
    last = next((m for m in reversed(ctx.messages) if isinstance(m, ModelResponse)), None)
    return last is not None and last.finish_reason == "length" and call in last.tool_calls


def _offer(tool: ToolDefinition) -> Offer:
    needs_approval = _NEEDS_APPROVAL in (tool.metadata or {})
    return Offer(tool.parameters_json_schema, {"needs_approval": True} if needs_approval else {})
