from pydantic_ai import Agent, ApprovalRequired, DeferredToolRequests, DeferredToolResults
from pydantic_ai.messages import (
    ModelMessagesTypeAdapter,
    ModelResponse,
    TextPart,
    ToolCallPart,
    repair_messages,
)
from pydantic_ai.models.function import FunctionModel

from lusser.integrations.pydantic_ai import Guard
from tests.tracer.integrations.stateful.shop import Call, Pause, Saved


class Driver:
    refusals = ()
    answers_by_ledger = False

    def __init__(self, shop):
        async def model(messages, info):
            calls = [ToolCallPart(it.tool, {"order": it.order}, id) for id, it in shop.reply()]
            return ModelResponse(calls or [TextPart("Done.")])

        def pause():
            raise ApprovalRequired

        self.guard = Guard(shop.rules)
        built = {"capabilities": [self.guard], "output_type": [str, DeferredToolRequests]}
        self.agent = Agent(FunctionModel(model), tools=shop.tools(pause), **built)

    async def write(self, saved):
        return await self._run("Please.", message_history=repair_messages(_history(saved)))

    async def resume(self, saved, approved):
        answers = DeferredToolResults(approvals={pause.id: approved for pause in saved.pauses})
        return await self._run(message_history=_history(saved), deferred_tool_results=answers)

    async def _run(self, *prompt, **given):
        result = await self.agent.run(*prompt, **given)
        pauses = []
        for call in getattr(result.output, "approvals", ()):
            ours = result.output.metadata.get(call.tool_call_id)
            asked = Call(call.tool_name, call.args_as_dict()["order"]) if ours else None
            pauses.append(Pause(call.tool_call_id, asked))
        return Saved(result.all_messages_json(), tuple(pauses))


def _history(saved):
    return ModelMessagesTypeAdapter.validate_json(saved.state or "[]")
