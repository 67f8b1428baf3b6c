import asyncio

import pytest

agents = pytest.importorskip("agents")
instrumentor = pytest.importorskip("openinference.instrumentation.openai_agents")

from openai import AsyncOpenAI  # noqa: E402

from lusser.integrations.openai_agents import Guard  # noqa: E402
from tests.tracer.integrations import suite  # noqa: E402
from tests.tracer.integrations.model_server import MODEL, ModelServer, calls, says  # noqa: E402

agents.set_trace_processors([])  # The default one sends traces to OpenAI.
CONFIG = agents.RunConfig(tool_not_found_behavior="return_error_to_model")


def agent_of(server, name, functions=(), **settings):
    model = agents.OpenAIResponsesModel(MODEL, AsyncOpenAI(base_url=server.url, api_key="none"))
    settings.setdefault("tools", [*map(agents.function_tool, functions)])
    return agents.Agent(name, model=model, **settings)


class Driver:
    def __init__(self, agent, rules, **settings):
        self.guard = Guard(rules, **settings)
        self.agent = self.guard.protect(agent)

    def ask(self, prompt, **options):
        return asyncio.run(self._run(prompt, options))

    def resume(self, ending, approved, **options):
        async def resume():
            state = await agents.RunState.from_string(self.agent, ending.paused)
            for item in state.get_interruptions():
                (state.approve if approved else state.reject)(item)
            return await self._run(state, options)

        return asyncio.run(resume())

    async def _run(self, given, options):
        async with self.guard.run("support", **options) as run:
            result = await agents.Runner.run(self.agent, given, run_config=CONFIG)
        paused = result.to_state().to_string() if result.interruptions else None
        return suite.Ending(run.run_id, result.final_output, paused)


class TestOpenAIAgents(suite.AdapterSuite):
    @pytest.fixture
    def driver(self, tracing):
        if tracing:
            instrumentor.OpenAIAgentsInstrumentor().instrument(tracer_provider=tracing)
        yield lambda server, functions, rules, **settings: Driver(
            agent_of(server, "support", functions), rules, **settings
        )
        if tracing:
            instrumentor.OpenAIAgentsInstrumentor().uninstrument()
            agents.set_trace_processors([])


@pytest.mark.parametrize("way", ["hand-off", "tool"])
def test_another_agent_is_guarded_in_the_same_run(way):
    effects = []
    with ModelServer() as server:
        billing = agent_of(server, "billing", suite.shop(effects))
        if way == "tool":
            front = agent_of(server, "front", tools=[billing.as_tool("billing", "Refunds.")])
            server.script = [calls("billing", input="A-1"), suite.REFUND, *[says("Done.")] * 2]
        else:
            front = agent_of(server, "front", handoffs=[billing])
            server.script = [calls("transfer_to_billing"), suite.REFUND, says("Done.")]
        agent = Driver(front, suite.RULES)
        paused = agent.ask("Refund A-1.")
        assert (effects, suite.outcomes()) == ([], ["waiting"])

        agent.resume(paused, True, run_id=paused.run_id)

    assert (len(effects), suite.outcomes()) == (1, ["completed"])
    assert [status for _, status, _ in suite.steps()] == ["ok"] * (2 if way == "tool" else 1)
