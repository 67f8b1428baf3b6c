import asyncio
import pickle
from functools import partial

import pytest

pytest.importorskip("langchain_openai")
pytest.importorskip("openinference.instrumentation.langchain")

from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import ToolRuntime
from langchain_core.messages import AIMessage, ToolMessage
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, interrupt
from openinference.instrumentation.langchain import LangChainInstrumentor
from typing_extensions import TypedDict

import lusser
from lusser.integrations.langchain import Guard
from tests.tracer.integrations import adapter_suite, suite
from tests.tracer.integrations.model_server import MODEL, ModelServer, calls, says

THREAD = {"configurable": {"thread_id": "1"}}


class Driver:
    def __init__(self, server, tools, rules, *, entry="sync", built=None, **settings):
        self.guard, self.entry, self.saver = Guard(rules, **settings), entry, InMemorySaver()
        model = ChatOpenAI(model=MODEL, base_url=server.url, api_key="none", stream_usage=True)
        built = {"middleware": [self.guard], "checkpointer": self.saver} | (built or {})
        self.agent = create_agent(model, tools, **built)

    def ask(self, prompt, **options):
        return self._run({"messages": [("user", prompt)]}, options)

    def resume(self, ending, approved, **options):
        interrupts, saved = ending.paused
        for name, content in pickle.loads(saved).items():
            getattr(self.saver, name).update(content)
        return self._run(Command(resume={pause.id: approved for pause in interrupts}), options)

    def _run(self, given, options):
        with self.guard.run("support", **options) as run:
            if self.entry == "sync":
                self.agent.invoke(given, THREAD)
            else:
                asyncio.run(self._await(given))
        state = self.agent.get_state(THREAD)
        saved = {name: dict(getattr(self.saver, name)) for name in ("storage", "writes", "blobs")}
        paused = (state.interrupts, pickle.dumps(saved)) if state.interrupts else None
        return suite.Ending(run.run_id, state.values["messages"][-1].text, paused)

    async def _await(self, given):
        if self.entry == "async":
            await self.agent.ainvoke(given, THREAD)
        else:
            async for _ in self.agent.astream(given, THREAD, stream_mode="messages"):
                pass


class TestLangChain(adapter_suite.AdapterSuite):
    @pytest.fixture
    def driver(self, way):
        entry, tracing = way
        if tracing:
            LangChainInstrumentor().instrument(tracer_provider=tracing)
        yield partial(Driver, entry=entry)
        if tracing:
            LangChainInstrumentor().uninstrument()


@pytest.mark.slow
def test_a_pause_resumes_in_another_process():
    adapter_suite.check_a_pause_resumes_in_another_process(Driver)


def test_a_tool_that_interrupts_by_itself_is_one_step():
    def ask_customer(question: str) -> str:
        """Put a question to the customer."""
        return interrupt(question)

    with ModelServer([calls("ask_customer", question="Size?"), says("Large.")]) as server:
        agent = Driver(server, [ask_customer], {})
        paused = agent.ask("A shirt.")
        assert (paused.paused[0][0].value, suite.outcomes()) == ("Size?", ["waiting"])

        agent.resume(paused, "large", run_id=paused.run_id)

    assert server.tool_results() == ["large"]
    assert (suite.steps(), suite.outcomes()) == ([("ask_customer", "ok", None)], ["completed"])


def test_a_decision_says_who_answered():
    with ModelServer([suite.REFUND, says("Sorry.")]) as server:
        agent = Driver(server, suite.shop([]), suite.RULES)
        paused = agent.ask("Refund A-1.")

        agent.resume(paused, lusser.Decision(False, "bo", "Too late."), run_id=paused.run_id)

    assert "Too late." in server.tool_results()[0]
    assert [request.decided_by for request in lusser.Approvals().list(all=True)] == ["bo"]


def test_calls_that_share_a_tool_node_are_answered_only_through_the_ledger():
    effects, guard = [], Guard(suite.RULES)
    node = ToolNode(suite.shop(effects), wrap_tool_call=guard.wrap_tool_call)
    graph = StateGraph(MessagesState).add_node("tools", node).add_edge(START, "tools")
    graph = graph.compile(InMemorySaver())
    asked = [
        {"name": "issue_refund", "args": {"order_id": "A-1", "amount": n}, "id": f"call_{n}"}
        for n in (5, 500)
    ]

    with guard.run("support"):
        graph.invoke({"messages": [AIMessage("", tool_calls=asked)]}, THREAD)
        graph.invoke(Command(resume=True), THREAD)
        assert effects == []
        while requests := guard.approvals.list():
            for request in requests:
                small = request.arguments["amount"] == 5
                (guard.approvals.approve if small else guard.approvals.reject)(request.id, by="bo")
            graph.invoke(Command(resume="decided"), THREAD)

    assert effects == [("issue_refund", 5)]


def test_mistakes_in_setting_up_are_named():
    with pytest.raises(lusser.LusserError, match="no option 'irreversable'"):
        Guard({"issue_refund": {"irreversable": True}})
    with ModelServer([says("Hello.")]) as server:
        driver = Driver(server, suite.shop([]), {"isue_refund": {}})
        with pytest.warns(lusser.ToolDesignWarning, match="isue_refund"):
            driver.ask("Hello.")
        with pytest.raises(lusser.LusserError, match=r"guard\.run"):
            driver.agent.invoke({"messages": [("user", "Hello.")]}, THREAD)


def test_structured_output_is_not_a_step():
    class Answer(TypedDict):
        count: int

    with ModelServer([calls("Answer", count=n) for n in ("two", 2)]) as server:
        driver = Driver(server, suite.shop([]), {}, built={"response_format": ToolStrategy(Answer)})
        driver.ask("How many?")

    assert driver.agent.get_state(THREAD).values["structured_response"] == {"count": 2}
    assert suite.steps() == []


def test_a_tool_keeps_its_runtime_and_its_command():
    def note(text: str, runtime: ToolRuntime) -> Command:
        """Keep a note in the conversation."""
        return Command(update={"messages": [ToolMessage(text, tool_call_id=runtime.tool_call_id)]})

    with ModelServer([calls("note", text="Likes tea."), says("Noted.")]) as server:
        Driver(server, [note], {}).ask("Note it.")

    assert (server.tool_results(), suite.steps()) == (["Likes tea."], [("note", "ok", None)])


def test_an_agent_inside_a_tool_pauses_the_same_run():
    def billing(request: str) -> str:
        """Hand a request to the billing agent."""
        return inner.invoke({"messages": [("user", request)]})["messages"][-1].text

    effects = []
    with ModelServer(
        [calls("billing", request="A-1"), suite.REFUND, *[says("Done.")] * 2]
    ) as server:
        front = Driver(server, [billing], suite.RULES)
        model = ChatOpenAI(model=MODEL, base_url=server.url, api_key="none")
        inner = create_agent(model, suite.shop(effects), middleware=[front.guard])
        paused = front.ask("Refund A-1.")
        assert (effects, suite.outcomes()) == ([], ["waiting"])

        front.resume(paused, True, run_id=paused.run_id)

    assert (len(effects), suite.outcomes()) == (1, ["completed"])
    assert suite.steps() == [("billing", "ok", None), ("issue_refund", "ok", None)]
