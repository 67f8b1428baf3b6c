"""A LangChain agent whose refunds wait for you.

It needs OPENAI_API_KEY, and OPENAI_BASE_URL for any other compatible server.
"""

from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from lusser.integrations.langchain import Guard


def order_total(order_id: str) -> float:
    """Look up what the customer paid for one order."""
    return 25.0


def refund(order_id: str, amount: float) -> str:
    """Give a customer the money for one order back."""
    return f"Refunded {amount} for {order_id}."


guard = Guard({"refund": {"irreversible": True}})
agent = create_agent(
    "openai:gpt-4o-mini", [order_total, refund], middleware=[guard], checkpointer=InMemorySaver()
)
thread = {"configurable": {"thread_id": "ticket-17"}}

with guard.run("support") as run:
    state = agent.invoke({"messages": [("user", "Refund order A-1001 in full.")]}, thread)

while pauses := state.get("__interrupt__"):
    answers = {
        pause.id: input("Allow {tool} {arguments}? [y/n] ".format_map(pause.value)) == "y"
        for pause in pauses
    }
    with guard.run("support", run_id=run.run_id):  # in any process that has the checkpoint
        state = agent.invoke(Command(resume=answers), thread)

print(state["messages"][-1].text)
