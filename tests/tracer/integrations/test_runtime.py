"""The shared suite against Lusser's own loop, through the real clients."""

import asyncio
from functools import partial

import pytest

import lusser
from lusser.agent import Agent, Model
from tests.tracer.integrations import suite
from tests.tracer.integrations.model_server import MODEL

openai = pytest.importorskip("openai", reason="needs the openai package")
anthropic = pytest.importorskip("anthropic", reason="needs the anthropic package")
ASYNC = [pytest.param(name, marks=pytest.mark.slow) for name in ("AsyncOpenAI", "AsyncAnthropic")]


class Driver:
    def __init__(self, server, functions, rules, *, client, **settings):
        tools = [lusser.tool(f, **rules.get(f.__name__, {})) for f in functions]
        url = server.origin if "Anthropic" in client.func.__name__ else server.url
        model = Model(client(base_url=url, api_key="none"), MODEL)
        self.agent = Agent("support", model, lusser.Executor(tools, **settings))
        self.awaits = "Async" in client.func.__name__

    def ask(self, prompt, **options):
        return self._see(self.agent.run, self.agent.arun, prompt, **options)

    def resume(self, ending, approved, *, run_id):
        approvals = self.agent.executor.approvals
        for id in ending.paused:
            (approvals.approve if approved else approvals.reject)(id, by="bo")
        return self._see(self.agent.resume, self.agent.aresume, run_id)

    def _see(self, blocking, awaiting, *args, **options):
        if self.awaits:
            result = asyncio.run(awaiting(*args, **options))
        else:
            result = blocking(*args, **options)
        if result.status == "stopped":  # A framework raises what the runtime returns.
            raise lusser.RunStopped(result.reason)
        return suite.Ending(result.run_id, result.output, result.approval_ids)


class TestRuntime(suite.Suite):
    @pytest.fixture(params=["OpenAI", "Anthropic", *ASYNC])
    def driver(self, request):
        client = partial(getattr(openai, request.param, None) or getattr(anthropic, request.param))
        if request.param == "AsyncAnthropic":  # This client traces its own requests.
            traced = {"tracer_provider": request.getfixturevalue("app_provider")}
            client = partial(client, open_telemetry=traced)
        return partial(Driver, client=client)
