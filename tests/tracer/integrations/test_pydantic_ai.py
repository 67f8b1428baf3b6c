import pytest

pytest.importorskip("pydantic_ai")
pytest.importorskip("openai")

from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, Tool
from pydantic_ai.capabilities import Instrumentation
from pydantic_ai.messages import ModelMessagesTypeAdapter
from pydantic_ai.models.instrumented import InstrumentationSettings
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from lusser.integrations.pydantic_ai import Guard
from tests.tracer.integrations import suite
from tests.tracer.integrations.model_server import MODEL, ModelServer, says


class Driver:
    def __init__(self, tracing, server, tools, rules, **settings):
        self.guard = Guard(rules, **settings)
        traced = [Instrumentation(InstrumentationSettings(tracer_provider=tracing))] * bool(tracing)
        self.agent = Agent(
            OpenAIChatModel(MODEL, provider=OpenAIProvider(base_url=server.url, api_key="none")),
            tools=tools,
            capabilities=[self.guard, *traced],
            output_type=[str, DeferredToolRequests],
        )

    def ask(self, prompt, **options):
        return self._run(options, user_prompt=prompt)

    def resume(self, ending, approved, **options):
        history, ids = ending.paused
        return self._run(
            options,
            message_history=ModelMessagesTypeAdapter.validate_json(history),
            deferred_tool_results=DeferredToolResults(approvals=dict.fromkeys(ids, approved)),
        )

    def _run(self, options, **given):
        with self.guard.run("support", **options) as run:
            result = self.agent.run_sync(**given)
        if isinstance(result.output, str):
            return suite.Ending(run.run_id, result.output)
        ids = [call.tool_call_id for call in result.output.approvals]
        return suite.Ending(run.run_id, None, (result.all_messages_json(), ids))


class TestPydanticAI(suite.AdapterSuite):
    @pytest.fixture
    def driver(self, tracing):
        return lambda *given, **settings: Driver(tracing, *given, **settings)


def test_the_frameworks_own_approval_rule_is_kept():
    effects = []
    with ModelServer([suite.REFUND, says("Refunded.")]) as server:
        agent = Driver(None, server, [Tool(suite.shop(effects)[1], requires_approval=True)], {})
        paused = agent.ask("Refund A-1.")
        assert (effects, suite.outcomes()) == ([], ["waiting"])

        agent.resume(paused, True, run_id=paused.run_id)

    assert (len(effects), suite.outcomes()) == (1, ["completed"])
