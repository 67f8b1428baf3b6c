import json

import agents
from openai.types.responses import (
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseOutputText,
)

from lusser.integrations.openai_agents import Guard
from tests.tracer.integrations.stateful.shop import Call, Pause, Saved

CONFIG = agents.RunConfig(tracing_disabled=True)


class Scripted(agents.Model):
    def __init__(self, shop):
        self.shop = shop

    async def get_response(self, *_, **__):
        calls = [
            ResponseFunctionToolCall(
                type="function_call",
                call_id=id,
                name=call.tool,
                arguments=json.dumps({"order": call.order}),
            )
            for id, call in self.shop.reply()
        ]
        text = ResponseOutputText(type="output_text", text="Done.", annotations=[])
        done = ResponseOutputMessage(
            id="1", type="message", role="assistant", status="completed", content=[text]
        )
        return agents.ModelResponse(calls or [done], agents.Usage(), None)

    def stream_response(self, *_, **__):
        raise NotImplementedError


class Driver:
    """The SDK refuses empty and repeated ids itself, and its function tools cannot pause it."""

    refusals = (agents.ModelBehaviorError,)
    answers_by_ledger = False

    def __init__(self, shop):
        self.guard = Guard(shop.rules)
        tools = [*map(agents.function_tool, shop.tools(lambda: None))]
        self.agent = self.guard.protect(agents.Agent("shop", model=Scripted(shop), tools=tools))

    async def write(self, saved):
        return await self._run("Please.")

    async def resume(self, saved, approved):
        state = await agents.RunState.from_string(self.agent, saved.state)
        for item in state.get_interruptions():
            (state.approve if approved else state.reject)(item)
        return await self._run(state)

    async def _run(self, given):
        result = await agents.Runner.run(self.agent, given, run_config=CONFIG)
        pauses = tuple(
            Pause(item.call_id, Call(item.name, json.loads(item.arguments)["order"]))
            for item in result.interruptions
        )
        return Saved(result.to_state().to_string() if pauses else None, pauses)
