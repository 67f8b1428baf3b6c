import asyncio

import pytest

pytest.importorskip("langchain_openai")
pytest.importorskip("openinference.instrumentation.langchain")

from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, interrupt
from openinference.instrumentation.langchain import LangChainInstrumentor

import lusser
from lusser.integrations.langchain import Guard
from tests.tracer.integrations import suite
from tests.tracer.integrations.model_server import MODEL, ModelServer, calls, says

THREAD = {"configurable": {"thread_id": "1"}}


class Driver:
    def __init__(self, saver, awaits, server, tools, rules, **settings):
        self.guard, self.awaits = Guard(rules, **settings), awaits
        model = ChatOpenAI(model=MODEL, base_url=server.url, api_key="none")
        self.agent = create_agent(model, tools, middleware=[self.guard], checkpointer=saver)

    def ask(self, prompt, **options):
        return self._run({"messages": [("user", prompt)]}, options)

    def resume(self, ending, approved, **options):
        return self._run(Command(resume=approved), options)

    def _run(self, given, options):
        with self.guard.run("support", **options) as run:
            if self.awaits:
                state = asyncio.run(self.agent.ainvoke(given, THREAD))
            else:
                state = self.agent.invoke(given, THREAD)
        return suite.Ending(run.run_id, state["messages"][-1].text, state.get("__interrupt__"))


class TestLangChain(suite.AdapterSuite):
    @pytest.fixture(params=["invoke", pytest.param("ainvoke", marks=pytest.mark.slow)])
    def driver(self, request, tracing):
        saver, awaits = InMemorySaver(), request.param == "ainvoke"
        if tracing:
            LangChainInstrumentor().instrument(tracer_provider=tracing)
        yield lambda *given, **settings: Driver(saver, awaits, *given, **settings)
        if tracing:
            LangChainInstrumentor().uninstrument()


def test_a_tool_that_interrupts_by_itself_is_one_step():
    def ask_customer(question: str) -> str:
        """Put a question to the customer."""
        return interrupt(question)

    with ModelServer([calls("ask_customer", question="Size?"), says("Large.")]) as server:
        agent = Driver(InMemorySaver(), False, server, [ask_customer], {})
        paused = agent.ask("A shirt.")
        assert (paused.paused[0].value, suite.outcomes()) == ("Size?", ["waiting"])

        agent.resume(paused, "large", run_id=paused.run_id)

    assert server.tool_results() == ["large"]
    assert (suite.steps(), suite.outcomes()) == ([("ask_customer", "ok", None)], ["completed"])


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
        driver = Driver(None, False, server, suite.shop([]), {"isue_refund": {}})
        with pytest.warns(lusser.ToolDesignWarning, match="isue_refund"):
            driver.ask("Hello.")
        with pytest.raises(lusser.LusserError, match=r"guard\.run"):
            driver.agent.invoke({"messages": [("user", "Hello.")]})
