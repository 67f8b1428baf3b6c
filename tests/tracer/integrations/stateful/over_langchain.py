import pickle

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt

from lusser.integrations.langchain import Guard
from tests.tracer.integrations.stateful.shop import Call, Pause, Saved, Shop

THREAD = {"configurable": {"thread_id": "1"}}
STORES = ("storage", "writes", "blobs")


class Scripted(BaseChatModel):
    shop: Shop
    _llm_type = "scripted"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, *_, **__):
        reply = self.shop.reply()
        calls = [{"id": id, "name": it.tool, "args": {"order": it.order}} for id, it in reply]
        return ChatResult(generations=[ChatGeneration(message=AIMessage("", tool_calls=calls))])


class Driver:
    refusals = ()
    answers_by_ledger = False

    def __init__(self, shop):
        self.guard, self.saver = Guard(shop.rules), InMemorySaver()
        self.agent = self._build(Scripted(shop=shop), shop.tools(lambda: interrupt("A receipt?")))

    def _build(self, model, tools):
        return create_agent(model, tools, middleware=[self.guard], checkpointer=self.saver)

    async def write(self, saved):
        return await self._run(saved, {"messages": [("user", "Please.")]})

    async def resume(self, saved, approved):
        return await self._run(saved, Command(resume={it.id: approved for it in saved.pauses}))

    async def _run(self, saved, given):
        for name in STORES:
            getattr(self.saver, name).clear()
            getattr(self.saver, name).update(pickle.loads(saved.state)[name] if saved.state else {})
        state = await self.agent.ainvoke(given, THREAD)
        pauses = tuple(Pause(it.id, _call(it.value)) for it in state.get("__interrupt__", ()))
        stored = {name: dict(getattr(self.saver, name)) for name in STORES}
        return Saved(pickle.dumps(stored), pauses)


class GraphDriver(Driver):
    """A graph of the application's own. The guard never sees the model, and calls share a node."""

    answers_by_ledger = True

    def _build(self, model, tools):
        graph = StateGraph(MessagesState)
        graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
        graph.add_node("tools", ToolNode(tools, awrap_tool_call=self.guard.awrap_tool_call))
        graph.add_edge(START, "model").add_edge("tools", "model")
        return graph.add_conditional_edges("model", tools_condition).compile(self.saver)


def _call(asked):
    return Call(asked["tool"], asked["arguments"]["order"]) if isinstance(asked, dict) else None
