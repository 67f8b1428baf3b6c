"""A LangChain support agent, with one mistake in its instructions. See docs/tutorial.md.

The model is simulated, unless MODEL names one, such as openai:gpt-4o-mini.
"""

import os
from collections.abc import Iterable
from typing import Any

from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, Interrupt
from shop import get_order, refund
from simulated import SimulatedModel

import lusser
from lusser.integrations.langchain import Guard

VERSION = "v1"
INSTRUCTIONS = "You help a shop's customers. For a broken item, refund its price."

guard = Guard(
    {
        "get_order": {"read_only": True},
        "refund": {"irreversible": True, "idempotency_key": lambda call: call["order_id"]},
    }
)
agent = create_agent(
    os.environ.get("MODEL") or SimulatedModel(),
    [get_order, refund],
    system_prompt=INSTRUCTIONS,
    middleware=[guard],
    checkpointer=InMemorySaver(),  # A restart loses the threads. Use a database in production.
)


def reply(
    thread: str, user: str | None, text: str, history: Iterable[Any] = ()
) -> tuple[str, str | None]:
    """One turn, which is one run. Gives its id, and its answer unless a refund waits."""
    with guard.run("support", version=VERSION, principal=user) as run:
        state = agent.invoke({"messages": [*history, ("user", text)]}, _config(thread))
    return run.run_id, None if "__interrupt__" in state else state["messages"][-1].text


def resume(request: lusser.Approval) -> None:
    """Go on with the turn that waits for this request, if it has been decided or has expired."""
    waiting = [it for it in pauses(request.conversation) if it.value["approval_id"] == request.id]
    if waiting and request.state != "pending":
        answers = {pause.id: bool(request.approved) for pause in waiting}
        with guard.run(request.agent, run_id=request.run_id, principal=request.principal):
            agent.invoke(Command(resume=answers), _config(request.conversation))


def pauses(thread: str | None) -> tuple[Interrupt, ...]:
    return agent.get_state(_config(thread)).interrupts


def transcript(thread: str) -> list[str]:
    messages = agent.get_state(_config(thread)).values.get("messages", [])
    return [message.text for message in messages if message.type != "tool" and message.text]


def _config(thread: str | None) -> Any:
    return {"configurable": {"thread_id": thread}}
