"""Trials and cases of a guarded agent, in each framework, with a scripted model."""

import json

import pytest

from lusser import LusserError, Principal
from lusser.trials import assert_case, load_cases, run_trials
from lusser_cli.main import main
from lusser_collector import Filter, History
from tests.tracer.integrations.model_server import ModelServer, calls, says

pytestmark = pytest.mark.slow

RULES = {"refund": {"irreversible": True, "idempotency_key": lambda it: it["order"]}}


class Support:
    """`ask` is an application's own code, which opens a run and resumes each pause."""

    def __init__(self, url):
        self.happened = []

        def get_order(order: str) -> dict:
            """Look up one order."""
            self.happened.append("get_order")
            return {"total": 25}

        def refund(order: str, amount: float, note: str | None = None) -> str:
            """Pay an order back."""
            self.happened.append("refund")
            return "paid"

        self.build(url, [get_order, refund])

    async def ask(self, text, history=()):
        async with self.guard.run("support", principal=Principal("sam")) as run:
            paused = await self.start(text, [*history])
        if paused:
            async with self.guard.run("support", run_id=run.run_id, principal=Principal("sam")):
                await self.resume(paused)
        return run.run_id


class OnLangChain(Support):
    style = "openai"

    def build(self, url, tools):
        chat = pytest.importorskip("langchain_openai").ChatOpenAI
        from langchain.agents import create_agent
        from langgraph.checkpoint.memory import InMemorySaver

        from lusser.integrations.langchain import Guard

        self.guard, self.threads = Guard(RULES), iter(range(100))
        model = chat(model="gpt-4o-mini", base_url=url, api_key="none")
        self.agent = create_agent(
            model, tools, middleware=[self.guard], checkpointer=InMemorySaver()
        )

    async def start(self, text, history):
        thread = {"configurable": {"thread_id": str(next(self.threads))}}
        state = await self.agent.ainvoke({"messages": [*history, ("user", text)]}, thread)
        return "__interrupt__" in state and thread

    async def resume(self, thread):
        from langgraph.types import Command

        await self.agent.ainvoke(Command(resume=True), thread)


class OnPydanticAI(Support):
    style = "pydantic-ai"

    def build(self, url, tools):
        self.ai = ai = pytest.importorskip("pydantic_ai")
        pytest.importorskip("openai")
        from pydantic_ai.models.openai import OpenAIChatModel
        from pydantic_ai.providers.openai import OpenAIProvider

        from lusser.integrations.pydantic_ai import Guard

        self.guard = Guard(RULES)
        self.model = lambda: OpenAIChatModel("gpt-4o-mini", provider=OpenAIProvider(url, "none"))
        kinds = [str, ai.DeferredToolRequests]
        self.agent = ai.Agent(tools=tools, capabilities=[self.guard], output_type=kinds)

    async def start(self, text, history):
        messages = self.ai.ModelMessagesTypeAdapter.validate_python(history)
        result = await self.agent.run(text, message_history=messages, model=self.model())
        return not isinstance(result.output, str) and result

    async def resume(self, result):
        await self.agent.run(
            message_history=result.all_messages(),
            deferred_tool_results=result.output.build_results(approve_all=True),
            model=self.model(),
        )


class OnOpenAIAgents(Support):
    style = "openai-agents"

    def build(self, url, tools):
        self.sdk = sdk = pytest.importorskip("agents")
        from openai import AsyncOpenAI

        from lusser.integrations.openai_agents import Guard

        self.guard, self.config = Guard(RULES), sdk.RunConfig(tracing_disabled=True)
        client = AsyncOpenAI(base_url=url, api_key="none")
        model = sdk.OpenAIChatCompletionsModel("gpt-4o-mini", client)
        tools = [*map(sdk.function_tool, tools)]
        self.agent = self.guard.protect(sdk.Agent("support", model=model, tools=tools))

    async def start(self, text, history):
        given = [*history, {"role": "user", "content": text}]
        result = await self.sdk.Runner.run(self.agent, given, run_config=self.config)
        return result.interruptions and result

    async def resume(self, result):
        state = result.to_state()
        state.approve(result.interruptions[0])
        await self.sdk.Runner.run(self.agent, state, run_config=self.config)


every_framework = pytest.mark.parametrize("kind", [OnLangChain, OnPydanticAI, OnOpenAIAgents])


def refunds(amount):
    paying = calls("refund", order="A1", amount=amount)
    return [calls("get_order", order="A1"), paying, says("Done.")]


@every_framework
@pytest.mark.parametrize("approver", [None, lambda request: True], ids=["resumed", "approver"])
def test_a_trial_is_one_run_of_the_guard_with_an_empty_ledger(kind, approver):
    with ModelServer(refunds(25) * 2) as server:
        app = kind(server.url)

        async def solve(run, text):
            if approver:
                return not await app.start(text, [])
            return await app.ask(text) == run.run_id

        trials = run_trials(
            solve, ["Refund A1."], agent="support", trials=2, guard=app.guard, approver=approver
        )

    assert [(trial.success, trial.error) for trial in trials] == [(True, None)] * 2
    assert app.happened == ["get_order", "refund"] * 2
    stored = History().sql("select outcome, total_steps, total_model_calls from runs").to_pylist()
    assert [tuple(run.values()) for run in stored] == [("completed", 2, 3)] * 2
    assert app.guard.approvals.list(all=True) == []
    assert app.guard._executor.approver is None


@every_framework
def test_a_saved_run_fails_until_the_agent_is_mended_and_no_tool_runs(kind, tmp_path):
    (tmp_path / "seed.yaml").write_text("""
        history:
        - user: What did B2 cost?
        - {tool: get_order, arguments: {order: B2}, result: {total: 7}}
        - assistant: It cost 7.
        input: Refund A1.
        effects: []
    """)
    [seed] = load_cases(tmp_path / "seed.yaml")
    file = tmp_path / "refund.yaml"
    with ModelServer(refunds(250) * 2 + refunds(25)) as server:
        app = kind(server.url)

        async def live(run, text):
            await app.ask(text, seed.history(app.style))

        async def solve(run, case):
            await app.ask(case.input, case.history(app.style))

        [bad] = run_trials(live, [seed.input], agent="support", trials=1, guard=app.guard)
        assert main(["case", bad.run_id, "-o", str(file)]) == 0
        file.write_text(file.read_text().replace("draft: true", "").replace(": 250", ": 25"))
        [case] = load_cases(file)
        app.happened.clear()

        with pytest.raises(AssertionError, match=r"250.* was called, and the case does not"):
            assert_case(solve, case, guard=app.guard, version="1")
        assert_case(solve, case, guard=app.guard, version="2")

    assert app.happened == []
    assert case.history() == seed.history()
    first, last = (server.requests[at]["messages"] for at in (2, -1))
    told = [[it["content"] for it in sent if it["role"] == "tool"] for sent in (first, last)]
    assert [[*map(json.loads, each[:1]), each[2]] for each in told] == [[{"total": 7}, "paid"]] * 2
    assert json.loads(told[1][1]) == {"total": 25}
    assert History().runs(Filter(version="2"))["outcome"].to_pylist() == ["completed"]


def test_a_tool_that_no_guard_can_stop_is_refused_in_a_case(tmp_path):
    (tmp_path / "a.yaml").write_text("input: Hello.\neffects: []")
    with ModelServer([]) as server:
        app = OnOpenAIAgents(server.url)
        app.agent.tools.append(app.sdk.LocalShellTool(app.happened.append))

        [trial] = run_trials(
            lambda run, case: app.ask(case.input),
            load_cases(tmp_path),
            agent="support",
            trials=1,
            guard=app.guard,
        )

    assert isinstance(trial.error, LusserError)
    assert "cannot keep it from running" in str(trial.error)
    assert server.requests == []
