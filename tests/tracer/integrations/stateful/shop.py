"""The tools and the model's script, which every framework's driver shares."""

import asyncio
from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple
from uuid import uuid4

import lusser

APPROVED, ONCE = ("refund", "notify"), ("refund", "credit")
TOOLS = ("refund", "credit", "notify", "look_up")
# An order's name says what a tool does the first time that it is given that order.
ORDERS = ("plain", "other", "busy", "raises", "pauses", "cancels")


class Call(NamedTuple):
    tool: str
    order: str


class Pause(NamedTuple):
    id: str
    call: Call | None  # None if the tool paused by itself


@dataclass
class Saved:
    """What an application stores between two requests."""

    state: Any = None
    pauses: tuple[Pause, ...] = ()


class Shop:
    def __init__(self):
        self.run_id = uuid4().hex
        self.effects = Counter()
        self.script = []  # the model's next replies, each a list of (id, call)
        self.turn = None  # the task that runs the agent
        self._starts = Counter()
        self.rules = {
            "refund": {"irreversible": True},
            "credit": {
                "idempotency_key": lambda arguments: self.run_id + arguments["order"],
                "safe_to_retry": True,
            },
            "notify": {"needs_approval": True},
        }

    def reply(self):
        return self.script.pop(0) if self.script else []

    def tools(self, pause):
        """`pause` pauses the framework from inside a tool."""

        def make(name):
            async def tool(order: str) -> str:
                """Do this tool's work for one order."""
                return await self._work(Call(name, order), pause)

            tool.__name__ = name
            return tool

        return [*map(make, TOOLS)]

    async def _work(self, call, pause):
        self._starts[call] += 1
        trouble = call.order if self._starts[call] == 1 else None
        if trouble == "busy":
            raise lusser.ToolFailure("The bank is busy.", retryable=True)
        self.effects[call] += 1
        if trouble == "raises":
            raise ConnectionError("The bank's answer was lost.")
        if trouble == "pauses":
            pause()
        if trouble == "cancels":
            self.turn.cancel()
            await asyncio.sleep(0.5)
        return "done"
