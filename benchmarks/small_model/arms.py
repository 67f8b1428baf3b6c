"""The experiments. Each arm is a version of an agent, as Lusser's commands know it."""

from dataclasses import replace
from typing import Any

from benchmarks.small_model import desks, orders
from benchmarks.small_model.batching import Answer, Batcher
from lusser import Budget
from lusser.agent import Agent, Model, Reply, Result, ToolCall
from lusser_collector import History

MAX_REPAIRS = 2
MAX_TURNS = 5


def grounded(call: ToolCall, messages: list[dict[str, Any]]) -> float:
    """The share of the arguments whose values occur in what the user and the tools have said."""
    said = " ".join(m["content"] for m in messages if m["role"] in ("user", "tool")).lower()
    values = [*dict(call.arguments).values()]  # type: ignore[arg-type]
    return sum(str(value).lower() in said for value in values) / len(values) if values else 0


SOURCES: dict[str, Any] = {
    "logprobs": "logprobs",
    "function": grounded,
    "stated": "stated",
    "agreement": "agreement",
}
CHOICES = ("flat-5", "flat-20", "routed-20", "forwarded-20")


async def repair(batcher: Batcher, count: int, on: bool) -> None:
    options = {"max_repairs": MAX_REPAIRS if on else 0}
    version = "repair-on" if on else "repair-off"
    await _on_orders(batcher, count, "repair", version, MAX_TURNS, options)


async def confidence(batcher: Batcher, count: int, source: str) -> None:
    """Only the first call of each task, so that every source is judged on as many calls."""
    turns = 3 if source == "agreement" else 1
    options = {"confidence": SOURCES[source], "samples": 3}
    await _on_orders(batcher, count, "confidence", source, turns, options)


async def _on_orders(
    batcher: Batcher, count: int, name: str, version: str, turns: int, options: dict[str, Any]
) -> None:
    async def attempt(task: orders.Task) -> Result:
        model = Model(batcher.model(), batcher.name)
        agent = Agent(name, model, task.tools(), verifier=lambda _: task.is_done(), **options)
        return await agent.arun(
            task.request,
            task=task.name,
            version=version,
            expected_tools=task.expected_tools,
            budget=Budget(max_turns=turns),
        )

    await batcher.gather(map(attempt, orders.tasks(count)))


async def choice(batcher: Batcher, arm: str) -> None:
    """A run ends at its first choice of a tool, and succeeds if that is the right one."""

    async def attempt(request: str, desk: str, wanted: str) -> tuple[str, bool]:
        model, routed = batcher.model(), not arm.startswith("flat")
        front = _forwarding(model, request) if arm == "forwarded-20" else model
        tools = desks.tools(*([desk] if arm == "flat-5" else desks.DESKS))
        if routed:
            tools = [
                Agent(name, Model(model, batcher.name), desks.tools(name)).as_tool(does)
                for name, (does, _) in desks.DESKS.items()
            ]
        result = await Agent("choice", Model(front, batcher.name), tools, max_repairs=0).arun(
            request, task=request, version=arm, budget=Budget(max_turns=1 + routed)
        )
        # The desk counts too, as a router may guess the name of a tool that it was not offered.
        first = result.messages[1]["tool_calls"][0]["function"]["name"]
        chose = wanted in [step.tool for step in result.steps]
        return result.run_id, chose and first == (desk if routed else wanted)

    for run_id, right in await batcher.gather(attempt(*case) for case in desks.requests()):
        History().judge(run_id, right)


def _forwarding(model: Answer, request: str) -> Answer:
    """The router only names a desk, which then gets the customer's own words."""

    async def answer(messages: list[dict[str, Any]], tools: list[dict[str, Any]]) -> Reply:
        reply = await model(messages, tools)
        calls = [ToolCall(call.name, {"request": request}) for call in reply.calls]
        return replace(reply, calls=calls, cut_off=False)

    return answer
