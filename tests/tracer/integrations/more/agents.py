"""Agents that know nothing of Lusser. This program runs in `.venv-frameworks`.

    python agents.py FRAMEWORK '[{"url": ..., "conversation": ..., "stream": ...}, ...]'

It runs the agent once for each entry, and sends its spans to OTEL_EXPORTER_OTLP_ENDPOINT.
"""

import asyncio
import json
import os
import sys
import traceback

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

MODEL, PROMPT = "gpt-4o-mini", "Two mugs?"
OFFLINE = {
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "ANONYMIZED_TELEMETRY": "false",  # of Chroma, which CrewAI brings
}


def check_stock(item: str, quantity: int) -> str:
    """Say whether so many of an item are in stock."""
    if item == "broken":
        raise RuntimeError("The warehouse is closed")
    return f"{quantity} in stock"


def llama_index(url, conversation, stream=False, react=False):
    from llama_index.core.agent.workflow import FunctionAgent, ReActAgent
    from llama_index.llms.openai import OpenAI
    from openinference.instrumentation import using_session
    from openinference.instrumentation.llama_index import LlamaIndexInstrumentor

    usage = {"stream_options": {"include_usage": True}}
    llm = OpenAI(MODEL, api_base=url, api_key="none", additional_kwargs=usage)
    kind = ReActAgent if react else FunctionAgent
    agent = kind(name="support", llm=llm, tools=[check_stock], streaming=stream)

    async def ask():
        await agent.run(PROMPT)

    if not (tracing := LlamaIndexInstrumentor()).is_instrumented_by_opentelemetry:
        tracing.instrument()
    with using_session(conversation):
        asyncio.run(ask())


def google_adk(url, conversation, stream=False):
    from google.adk.agents import Agent, RunConfig
    from google.adk.agents.run_config import StreamingMode
    from google.adk.integrations.openai import OpenAILlm
    from google.adk.runners import InMemoryRunner

    os.environ["OTEL_SEMCONV_STABILITY_OPT_IN"] = "gen_ai_latest_experimental"
    os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "SPAN_ONLY"
    model = OpenAILlm(model=MODEL, base_url=url, api_key="none")
    runner = InMemoryRunner(Agent(name="support", model=model, tools=[check_stock]))
    config = RunConfig(streaming_mode=StreamingMode.SSE if stream else StreamingMode.NONE)
    asyncio.run(runner.run_debug(PROMPT, session_id=conversation, run_config=config, quiet=True))


def crewai(url, conversation, stream=False, alone=False, **settings):
    from crewai import LLM, Agent, Crew, Task
    from crewai.events import crewai_event_bus
    from crewai.tools import tool
    from openinference.instrumentation import using_session
    from openinference.instrumentation.crewai import CrewAIInstrumentor
    from openinference.instrumentation.openai import OpenAIInstrumentor

    llm = LLM(model=f"openai/{MODEL}", base_url=url, api_key="none", stream=stream)
    tools = [tool(check_stock)]
    agent = Agent(role="support", goal="Help.", backstory="A clerk.", llm=llm, tools=tools)
    task = Task(description=PROMPT, expected_output="An answer.", agent=agent)
    CrewAIInstrumentor().instrument(**settings)
    if not settings:  # The listener for CrewAI's events records model calls itself.
        OpenAIInstrumentor().instrument()
    try:
        with using_session(conversation):
            if alone:
                agent.kickoff(PROMPT)
            else:
                Crew(name="support", agents=[agent], tasks=[task]).kickoff()
    finally:
        crewai_event_bus.flush()
        CrewAIInstrumentor().uninstrument()
        OpenAIInstrumentor().uninstrument()


def stay_on_loopback(event, arguments):
    """Ends the program before a framework can look up or reach another host."""
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in ("127.0.0.1", b"127.0.0.1"):
        print(f"The framework tried to reach {host}.", file=sys.stderr, flush=True)
        os._exit(3)


if __name__ == "__main__":
    os.environ |= OFFLINE
    sys.addaudithook(stay_on_loopback)
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    run = {"llama-index": llama_index, "google-adk": google_adk, "crewai": crewai}[sys.argv[1]]
    for settings in json.loads(sys.argv[2]):
        try:
            run(**settings)
            print("ended", settings["conversation"], "completed")
        except Exception:
            traceback.print_exc()
            print("ended", settings["conversation"], "failed")
    provider.shutdown()
