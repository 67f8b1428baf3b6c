import asyncio
import json

import lusser
from lusser.agent import Reply, ToolCall
from lusser_collector import History
from tests.tracer.stored import rows

KEY = "sk-proj-4fJ8aQ2mZx7Lw9Rt1Vb6Nc3Hd5Ke0Ys"


class Script:
    """A model that gives these answers in turn, and raises those that are exceptions."""

    def __init__(self, *answers):
        self.answers, self.asked, self.offered = list(answers), [], []

    def __call__(self, messages, tools):
        self.asked.append(messages)
        self.offered.append({tool["function"]["name"]: tool["function"] for tool in tools})
        answer = self.answers.pop(0)
        answer = answer() if callable(answer) else answer
        if isinstance(answer, Exception):
            raise answer
        return answer

    def last_result(self):
        return json.loads(self.asked[-1][-1]["content"])


def call(name, /, **arguments):
    return ToolCall(name, arguments)


def together(*calls, **options):
    return Reply(calls=calls, **options)


class Shop:
    def __init__(self):
        self.ran = []

        @lusser.tool(read_only=True)
        def get_order(order_id: int) -> str:
            """Look up one order by its number."""
            self.ran.append(("get_order", order_id))
            if order_id == 404:
                raise lusser.ToolFailure("There is no such order.")
            return f"Order {order_id} has shipped."

        @lusser.tool(irreversible=True)
        def refund(order_id: int, amount: int) -> str:
            """Pay money back to a customer."""
            self.ran.append(("refund", order_id, amount))
            return "Refunded."

        self.get_order, self.refund = get_order, refund
        self.tools = [get_order, refund]


class Blocking:
    def run(self, agent, request="Help.", **options):
        return agent.run(request, **options)

    def resume(self, agent, run_id, **options):
        return agent.resume(run_id, **options)


class Awaiting:
    def run(self, agent, request="Help.", **options):
        return asyncio.run(agent.arun(request, **options))

    def resume(self, agent, run_id, **options):
        return asyncio.run(agent.aresume(run_id, **options))


def stored():
    """Every byte of every span."""
    return repr(rows("select * from spans"))


def told(run_id, *kinds):
    timeline = History().timeline(run_id).to_pylist()
    return [
        (row["depth"], row["name"] or row["role"], row["text"])
        for row in timeline
        if row["kind"] in kinds
    ]
