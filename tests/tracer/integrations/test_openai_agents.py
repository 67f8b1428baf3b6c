import asyncio
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import pytest

pytest.importorskip("agents")
pytest.importorskip("openinference.instrumentation.openai_agents")

import agents
from agents.mcp import MCPServerStdio
from openai import AsyncOpenAI
from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor
from pydantic import AfterValidator

import lusser
from lusser.integrations import openai_agents
from lusser.integrations.openai_agents import Guard
from tests.tracer.integrations import adapter_suite, suite
from tests.tracer.integrations.model_server import MODEL, ModelServer, calls, says
from tests.tracer.integrations.stateful.test_promises import stalled

agents.set_trace_processors([])  # The default one sends traces to OpenAI.
CONFIG = agents.RunConfig(tool_not_found_behavior="return_error_to_model")


def agent_of(server, name, functions=(), **settings):
    model = agents.OpenAIResponsesModel(MODEL, AsyncOpenAI(base_url=server.url, api_key="none"))
    settings.setdefault("tools", [*map(agents.function_tool, functions)])
    return agents.Agent(name, model=model, **settings)


class Driver:
    def __init__(self, server, functions, rules, *, entry="sync", agent=None, **settings):
        self.guard, self.entry = Guard(rules, **settings), entry
        self.agent = self.guard.protect(agent or agent_of(server, "support", functions))

    def ask(self, prompt, **options):
        return self._run(prompt, options)

    def resume(self, ending, approved, **options):
        state = asyncio.run(agents.RunState.from_string(self.agent, ending.paused))
        for item in state.get_interruptions():
            (state.approve if approved else state.reject)(item)
        return self._run(state, options)

    def _run(self, given, options):
        with self.guard.run("support", **options) as run:
            if self.entry == "sync":
                result = agents.Runner.run_sync(self.agent, given, run_config=CONFIG)
            else:
                result = asyncio.run(self._await(given))
        paused = result.to_state().to_string() if result.interruptions else None
        return suite.Ending(run.run_id, result.final_output, paused)

    async def _await(self, given):
        if self.entry == "async":
            return await agents.Runner.run(self.agent, given, run_config=CONFIG)
        result = agents.Runner.run_streamed(self.agent, given, run_config=CONFIG)
        async for _ in result.stream_events():
            pass
        return result


class TestOpenAIAgents(adapter_suite.AdapterSuite):
    raises_when_cut_off = (agents.ModelBehaviorError,)

    @pytest.fixture
    def driver(self, way):
        entry, tracing = way
        if tracing:
            OpenAIAgentsInstrumentor().instrument(tracer_provider=tracing)
        yield partial(Driver, entry=entry)
        if tracing:
            OpenAIAgentsInstrumentor().uninstrument()
            agents.set_trace_processors([])


@pytest.mark.slow
def test_a_pause_resumes_in_another_process():
    adapter_suite.check_a_pause_resumes_in_another_process(Driver)


@pytest.mark.parametrize("by", ["hand-off", "tool"])
def test_another_agent_is_guarded_in_the_same_run(by):
    effects = []
    with ModelServer() as server:
        billing = agent_of(server, "billing", suite.shop(effects))
        if by == "tool":
            front = agent_of(server, "front", tools=[billing.as_tool("billing", "Refunds.")])
            server.script = [calls("billing", input="A-1"), suite.REFUND, *[says("Done.")] * 2]
        else:
            front = agent_of(server, "front", handoffs=[billing])
            server.script = [calls("transfer_to_billing"), suite.REFUND, says("Done.")]
        agent = Driver(server, (), suite.RULES, agent=front)
        paused = agent.ask("Refund A-1.")
        assert (effects, suite.outcomes()) == ([], ["waiting"])

        agent.resume(paused, True, run_id=paused.run_id)

    assert (len(effects), suite.outcomes()) == (1, ["completed"])
    assert [status for _, status, _ in suite.steps()] == ["ok"] * (2 if by == "tool" else 1)


def test_the_sdks_own_approval_rule_is_kept():
    async def is_large(context, arguments, call_id):
        return arguments["amount"] > 100

    effects, large = [], calls("issue_refund", order_id="A-2", amount=500)
    tool = agents.function_tool(suite.shop(effects)[1], needs_approval=is_large)
    with ModelServer([suite.REFUND, large, says("Done.")]) as server:
        agent = Driver(server, (), {}, agent=agent_of(server, "support", tools=[tool]))
        paused = agent.ask("Refund both.")
        assert (len(effects), suite.outcomes()) == (1, ["waiting"])

        agent.resume(paused, True, run_id=paused.run_id)

    assert (len(effects), suite.steps()) == (2, [("issue_refund", "ok", None)] * 2)


def test_always_approve_answers_later_calls_too():
    effects, other = [], calls("issue_refund", order_id="A-2", amount=7)
    with ModelServer([suite.REFUND, other, says("Done.")]) as server:
        driver = Driver(server, suite.shop(effects), suite.RULES)
        with driver.guard.run("support"):
            state = agents.Runner.run_sync(driver.agent, "Refund both.").to_state()
            state.approve(state.get_interruptions()[0], always_approve=True)
            agents.Runner.run_sync(driver.agent, state)

    assert (len(effects), suite.outcomes()) == (2, ["completed"])


@pytest.mark.parametrize("where", ["beside it", "in another agent", "added later"])
def test_one_name_in_two_namespaces_is_refused(where):
    def in_namespace(name):
        tools = [agents.function_tool(suite.shop([])[1])]
        return agents.tool_namespace(name=name, description="Refunds.", tools=tools)

    guard = Guard(suite.RULES)
    agent = guard.protect(agents.Agent("support", tools=in_namespace("eu")))
    guard.protect(agents.Agent("twin", tools=in_namespace("eu")))
    other = agents.Agent("other", tools=in_namespace("us"))

    with pytest.raises(lusser.LusserError, match=r"'eu\.issue_refund' and 'us\.issue_refund'"):
        if where == "beside it":
            Guard().protect(agents.Agent("both", tools=agent.tools + other.tools))
        elif where == "in another agent":
            guard.protect(other)
        else:
            agent.tools += other.tools
            asyncio.run(agent.get_all_tools(agents.RunContextWrapper(None)))


def test_a_clone_is_guarded():
    with ModelServer([suite.REFUND]) as server:
        driver = Driver(server, (), suite.RULES)
        tools = [*map(agents.function_tool, suite.shop([]))]
        driver.agent = driver.agent.clone(tools=tools, hooks=None)

        assert driver.ask("Refund A-1.").paused

    assert suite.rows("select input_tokens from runs") == [(server.input_tokens,)]


def test_a_tool_that_no_hook_reaches_is_told_of():
    with ModelServer([says("Hello.")]) as server:
        searching = partial(agent_of, server, "support", tools=[agents.WebSearchTool()])
        with pytest.warns(lusser.ToolDesignWarning, match="does not cover 'web_search'"):
            Driver(server, (), {}, agent=searching(), policy=lusser.Policy({})).ask("Hello.")
        with pytest.raises(lusser.LusserError, match="cannot be enforced"):
            Driver(server, (), {"web_search": {"timeout": 1}}, agent=searching()).ask("Hello.")


@pytest.mark.slow
def test_the_tools_of_its_mcp_servers_are_guarded():
    command = {"command": sys.executable, "args": [str(Path(__file__).with_name("mcp_server.py"))]}
    script = [calls("check_stock", item="mug", quantity=n) for n in ("one", 1)]

    async def main(server):
        guard = Guard(suite.RULES)
        async with MCPServerStdio(command, client_session_timeout_seconds=60) as shop:
            agent = guard.protect(agent_of(server, "support", mcp_servers=[shop]))
            async with guard.run("support"):
                await agents.Runner.run(agent, "Refund A-1.")

    with ModelServer([*script, calls("issue_refund", order_id="A-1")]) as server:
        asyncio.run(main(server))

    assert [status for _, status, _ in suite.steps()] == ["failed", "ok", "waiting"]


def test_instructions_are_recorded():
    with ModelServer([says("Hello.")]) as server:
        Driver(server, (), {}, agent=agent_of(server, "a", instructions="Be brief.")).ask("Hello.")

    adapter_suite.check_instructions_are_recorded()


@pytest.mark.parametrize("rule", ["irreversible", "needs_approval"])
def test_an_agent_as_a_tool_resumes_where_it_paused_unless_it_must_run_once(rule):
    effects = []
    with ModelServer([calls("billing", input="A-1"), suite.REFUND, *[says("Done.")] * 2]) as server:
        billing = agent_of(server, "billing", suite.shop(effects)).as_tool("billing", "Refunds.")
        front = agent_of(server, "front", tools=[billing])
        agent = Driver(server, (), suite.RULES | {"billing": {rule: True}}, agent=front)
        ending = agent.ask("Refund A-1.")
        for _ in range(2):
            ending = agent.resume(ending, True, run_id=ending.run_id)

    once = rule == "irreversible"
    assert (ending.output, len(effects)) == ("Done.", 0 if once else 1)
    assert suite.steps()[0][2] == ("outcome_unknown" if once else None)


@pytest.mark.parametrize(("amount", "state"), [(-1, "failed"), (5, "unknown")])
def test_only_an_error_from_before_the_tool_releases_its_claim(amount, state):
    def positive(value):
        assert value > 0
        return value

    async def pay(amount: Annotated[int, AfterValidator(positive)]) -> str:
        """Pay so much to the supplier."""
        raise agents.ModelBehaviorError("Invalid JSON input for tool pay")

    with ModelServer([calls("pay", amount=amount), says("Sorry.")]) as server:
        Driver(server, [pay], {"pay": {"irreversible": True}}, approver=lambda _: True).ask("Pay.")

    assert [entry.state for entry in lusser.Approvals().list(all=True)] == [state]


def test_a_release_with_other_internals_is_refused_by_name(monkeypatch):
    monkeypatch.setattr(agents.Agent, "as_tool", lambda *_: object())
    openai_agents._check_internals.cache_clear()

    with pytest.raises(lusser.LusserError, match=f"openai-agents {agents.__version__}.*_agent_in"):
        Guard().protect(agents.Agent("support"))


@pytest.mark.parametrize("from_the_start", [True, False])
def test_a_stall_keeps_the_pause_of_an_agent_that_is_a_tool(from_the_start):
    effects, script = [], [calls("billing", input="A-1."), suite.REFUND, says("Ok."), says("Done.")]
    with ModelServer(script) as server:
        billing = agent_of(server, "billing", suite.shop(effects))
        front = agent_of(server, "front", tools=[billing.as_tool("billing", "Makes refunds.")])
        driver = Driver(server, [], suite.RULES, agent=front)
        paused = driver.ask("Refund A-1.")

        failing = range(0 if from_the_start else 1, sys.maxsize)
        with stalled(failing), pytest.raises(lusser.LedgerError, match="repeat this request"):
            driver.resume(paused, True, run_id=paused.run_id)
        assert [request.state for request in lusser.Approvals().list()] == ["pending"]
        ending = driver.resume(paused, True, run_id=paused.run_id)

    assert (ending.output, effects) == ("Done.", [("issue_refund", 5)])
    assert [status for _, status, _ in suite.steps()] == ["ok", "ok"]
