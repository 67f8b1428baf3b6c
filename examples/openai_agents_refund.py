"""An OpenAI Agents SDK agent whose refunds wait for you.

It needs OPENAI_API_KEY, and OPENAI_BASE_URL for any other compatible server.
"""

from agents import Agent, Runner, function_tool

from lusser.integrations.openai_agents import Guard


@function_tool
def order_total(order_id: str) -> float:
    """Look up what the customer paid for one order."""
    return 25.0


@function_tool
def refund(order_id: str, amount: float) -> str:
    """Give a customer the money for one order back."""
    return f"Refunded {amount} for {order_id}."


guard = Guard({"refund": {"irreversible": True}})
agent = guard.protect(Agent("support", model="gpt-4o-mini", tools=[order_total, refund]))

with guard.run("support") as run:
    result = Runner.run_sync(agent, "Refund order A-1001 in full.")

while result.interruptions:
    state = result.to_state()
    for call in result.interruptions:
        allowed = input(f"Allow {call.name} {call.arguments}? [y/n] ") == "y"
        (state.approve if allowed else state.reject)(call)
    with guard.run("support", run_id=run.run_id):  # in this process or any other
        result = Runner.run_sync(agent, state)

print(result.final_output)
