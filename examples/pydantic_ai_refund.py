"""A Pydantic AI agent whose refunds wait for you.

It needs OPENAI_API_KEY, and OPENAI_BASE_URL for any other compatible server.
"""

from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults

from lusser.integrations.pydantic_ai import Guard


def order_total(order_id: str) -> float:
    """Look up what the customer paid for one order."""
    return 25.0


def refund(order_id: str, amount: float) -> str:
    """Give a customer the money for one order back."""
    return f"Refunded {amount} for {order_id}."


guard = Guard({"refund": {"irreversible": True}})
agent = Agent(
    "openai-chat:gpt-4o-mini",
    tools=[order_total, refund],
    capabilities=[guard],
    output_type=[str, DeferredToolRequests],
)

with guard.run("support") as run:
    result = agent.run_sync("Refund order A-1001 in full.")

while isinstance(result.output, DeferredToolRequests):
    answers = {
        call.tool_call_id: input(f"Allow {call.tool_name} {call.args}? [y/n] ") == "y"
        for call in result.output.approvals
    }
    with guard.run("support", run_id=run.run_id):  # in this process or any other
        result = agent.run_sync(
            message_history=result.all_messages(),
            deferred_tool_results=DeferredToolResults(approvals=answers),
        )

print(result.output)
