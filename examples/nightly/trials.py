"""The trials that the nightly workflow runs. The agent here is simulated: put yours in `solve`."""

import os
import random

import lusser
from lusser.trials import run_trials

TASKS = {f"refund-{number}": f"A-{number}" for number in range(1, 21)}

chance = random.Random(0)
refunded: set[str] = set()


@lusser.tool(irreversible=True)
def refund(order_id: str) -> str:
    """Pay back the whole price of one order. This cannot be undone."""
    refunded.add(order_id)
    return "refunded"


def solve(run: lusser.Run, order_id: str) -> bool:
    refunded.clear()
    mistaken = chance.random() < float(os.environ.get("MISTAKES", "0.1"))
    run.call("refund", {"order_id": "A-0" if mistaken else order_id})
    return refunded == {order_id}  # judge the state of the world, not what the agent says of it


if __name__ == "__main__":
    run_trials(
        solve,
        TASKS,
        agent="support",
        version=os.environ.get("GITHUB_SHA", "local")[:7],
        trials=4,
        tools=[refund],
        approver=lambda request: True,
    )
