"""Agents that know nothing of Lusser, and send their own spans to a collector."""

import asyncio
from contextlib import suppress

import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from lusser_collector import History
from tests.collector.server.harness import in_thread
from tests.tracer.integrations import suite
from tests.tracer.integrations.model_server import MODEL, ModelServer, calls, says, together

pytestmark = pytest.mark.slow
PROMPT = "Two mugs?"


def pydantic_ai(provider, url, conversation, stream=False, **settings):
    pytest.importorskip("openai")
    framework = pytest.importorskip("pydantic_ai")
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel(MODEL, provider=OpenAIProvider(base_url=url, api_key="none"))
    agent = framework.Agent(model, name="support", tools=suite.shop([]))
    framework.Agent.instrument_all(
        framework.InstrumentationSettings(tracer_provider=provider, **settings)
    )

    async def streamed():
        async with agent.run_stream(PROMPT, conversation_id=conversation) as result:
            await result.get_output()

    try:
        asyncio.run(streamed() if stream else agent.run(PROMPT, conversation_id=conversation))
    finally:
        framework.Agent.instrument_all(False)


def langchain(provider, url, conversation, stream=False):
    models = pytest.importorskip("langchain_openai")
    framework = pytest.importorskip("langchain.agents")
    tracing = pytest.importorskip("openinference.instrumentation.langchain").LangChainInstrumentor()

    model = models.ChatOpenAI(model=MODEL, base_url=url, api_key="none", stream_usage=True)
    agent = framework.create_agent(model, suite.shop([]), name="support")
    given = {"messages": [("user", PROMPT)]}, {"configurable": {"thread_id": conversation}}
    tracing.instrument(tracer_provider=provider)
    try:
        list(agent.stream(*given, stream_mode="messages")) if stream else agent.invoke(*given)
    finally:
        tracing.uninstrument()


def openai_agents(provider, url, conversation, stream=False, chat=False, **settings):
    agents = pytest.importorskip("agents")
    instrumentor = pytest.importorskip("openinference.instrumentation.openai_agents")
    from openai import AsyncOpenAI
    from openinference.instrumentation import using_session

    api = agents.OpenAIChatCompletionsModel if chat else agents.OpenAIResponsesModel
    model = api(MODEL, AsyncOpenAI(base_url=url, api_key="none"))
    agent = agents.Agent("support", model=model, tools=[*map(agents.function_tool, suite.shop([]))])
    config = agents.RunConfig(**settings)

    async def streamed():
        async for _ in agents.Runner.run_streamed(agent, PROMPT, run_config=config).stream_events():
            pass

    tracing = instrumentor.OpenAIAgentsInstrumentor()
    tracing.instrument(tracer_provider=provider)
    try:
        with using_session(conversation):
            asyncio.run(
                streamed() if stream else agents.Runner.run(agent, PROMPT, run_config=config)
            )
    finally:
        tracing.uninstrument()
        agents.set_trace_processors([])


HIDDEN = {"OPENINFERENCE_HIDE_INPUTS": "true", "OPENINFERENCE_HIDE_OUTPUTS": "true"}
GENAI = {"OPENINFERENCE_ENABLE_GENAI_SEMCONV": "true"}
GENAI_ONLY = GENAI | {"OPENINFERENCE_GENAI_SEMCONV_ONLY": "true"}
SET_UPS = {
    "pydantic-ai": (pydantic_ai, {}),
    "pydantic-ai-stream": (pydantic_ai, {"stream": True}),
    "pydantic-ai-hidden": (pydantic_ai, {"include_content": False}),
    **{f"pydantic-ai-v{n}": (pydantic_ai, {"version": n}) for n in (2, 3, 4, 6)},
    **{
        f"{agent.__name__}{name}": (agent, settings)
        for agent in (langchain, openai_agents)
        for name, settings in {
            "": {},
            "-stream": {"stream": True},
            "-hidden": HIDDEN,
            "-genai": GENAI,
            "-genai-only": GENAI_ONLY,
        }.items()
    },
    "openai_agents-chat": (openai_agents, {"chat": True}),
    "openai_agents-chat-stream": (openai_agents, {"chat": True, "stream": True}),
    "openai_agents-hidden-by-sdk": (openai_agents, {"trace_include_sensitive_data": False}),
}


@pytest.fixture(scope="module")
def collector(tmp_path_factory):
    with in_thread(tmp_path_factory.mktemp("unmodified")) as running:
        yield running


@pytest.mark.filterwarnings("ignore:.*version")
@pytest.mark.parametrize("name", SET_UPS)
def test_history_has_the_steps_tokens_failures_and_conversation(name, collector, monkeypatch):
    agent, settings = SET_UPS[name]
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.http_url)
    for variable in filter(str.isupper, settings):
        monkeypatch.setenv(variable, settings[variable])
    provider = TracerProvider(resource=Resource.create({"service.version": name}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    script = [
        calls("check_stock", item="mug", quantity="two"),
        together(*(calls("check_stock", item="mug", quantity=n) for n in (2, 3))),
        calls("check_stock", item="broken", quantity=1),
        says("Sorry."),
    ]

    with ModelServer(script) as server, suppress(RuntimeError):  # Only one framework carries on.
        agent(provider, server.url, name, **{k: v for k, v in settings.items() if k.islower()})
    provider.shutdown()

    def read(query):
        return History(url=collector.http_url).sql(query, [name]).to_pylist()

    (run,) = read("from runs where version = ?")
    steps = read("from steps semi join (from runs where version = ?) using (run_id) order by step")
    has_tokens = settings.get("trace_include_sensitive_data", True)  # The SDK withholds them.
    found = {key: run[key] for key in ("agent", "conversation", "input_tokens", "output_tokens")}
    assert found | {
        "outcome": run["outcome"],
        "steps": [(step["tool"], step["status"]) for step in steps],
        "loop": "loop" in run["flags"],
        "arguments": ["mug" in (step["arguments"] or "") for step in steps[1:3]],
        "input": run["input"],
    } == {
        "agent": "support",
        "conversation": name,
        "input_tokens": server.input_tokens if has_tokens else None,
        "output_tokens": server.output_tokens if has_tokens else None,
        "outcome": "failed" if server.script else "completed",
        "steps": [("check_stock", status) for status in ("failed", "ok", "ok", "failed")],
        "loop": False,
        "arguments": ["hidden" not in name] * 2,
        "input": None if "hidden" in name else PROMPT,
    }
    assert suite.KEY[-20:] not in str(collector.rows("from spans"))
