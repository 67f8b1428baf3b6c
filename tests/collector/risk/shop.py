"""Simulated runs of an agent that refunds orders, as OTLP."""

import json

from lusser_collector.common.records import Verdict
from tests.collector.store.traces import agent, tool, trace_id

SCORES = """select run_id, risk, risk_reasons, suspect_step, finding, finding_tool, finding_argument
    from runs order by run_id"""


def refund(order, amount=30, result="ok"):
    return "refund", {"order": order, "amount": amount}, result


def run(number, order, changes, more=None):
    calls = [("get_order", {"order": order}, '{"paid": 30, "fee": 3}'), *changes]
    request = [{"role": "user", "content": f"Please refund order {order}, item x{order}x"}]
    about = {"gen_ai.input.messages": json.dumps(request)} | (more or {})
    steps = [
        tool(2 + at, 1, 10 * (1 + at), name, json.dumps(arguments), result, trace=number)
        for at, (name, arguments, result) in enumerate(calls)
    ]
    return [agent(1, None, 0, about, trace=number), *steps]


def history(count=60):
    """The spans and the verdicts. Two runs in seven refund the wrong amount, with no error."""
    spans, verdicts = [], []
    for number in range(1, count + 1):
        order, is_good = f"A{100 + number % 10}", number % 7 > 1
        spans += run(number, order, [refund(order, 30 if is_good else 3)])
        verdicts.append(Verdict(trace_id(number), is_good))
    return spans, verdicts


def scores(store):
    return {row.pop("run_id"): row for row in store.query(SCORES).to_pylist()}
