"""A support agent on any OpenAI-compatible API. Its refund waits for your approval.

    pip install openai
    OPENAI_API_KEY=... python examples/agent_loop.py MODEL "Refund order A-1001, it never came."

OPENAI_BASE_URL names another server. The shop is simulated.
"""

import sys

from openai import OpenAI

import lusser
from lusser.agent import Agent, Model

ORDERS = {"A-1001": {"total": 42.5, "status": "lost"}}


@lusser.tool(read_only=True)
def get_order(order_id: str) -> dict[str, object]:
    """Look up an order's total and status."""
    if order_id not in ORDERS:
        raise lusser.ToolFailure("There is no such order. An id looks like A-1001.")
    return ORDERS[order_id]


@lusser.tool(irreversible=True)
def refund(order_id: str, amount: float) -> str:
    """Pay a customer's money back."""
    return f"Refunded {amount:.2f} for {order_id}."


def main(model: str, request: str) -> None:
    agent = Agent("support", Model(OpenAI(), model), [get_order, refund], confidence="stated")
    result = agent.run(request, budget=lusser.Budget(max_turns=10))
    while result.status == "waiting":  # Another process could do this, hours later.
        approvals = agent.executor.approvals
        for asked in map(approvals.get, result.approval_ids):
            agreed = input(f"Allow {asked.tool} {asked.arguments}? [y/N] ") == "y"
            (approvals.approve if agreed else approvals.reject)(asked.id, by="you")
        result = agent.resume(result.run_id)
    print(result.output or f"Stopped by {result.reason}.")
    print(f"See the steps with: lusser show {result.run_id}")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
