"""A small history with everything that a format could get wrong, and ways to compare two."""

from datetime import UTC, datetime

from lusser_collector import History
from lusser_collector.common.records import Verdict
from lusser_collector.store.store import Store
from tests.collector.store.traces import agent, all_of, chat, message, put, span, tool, trace_id

DERIVED = ("runs", "steps", "model_calls", "verdicts")
SECRET = "hunter2-very-secret"
JUDGED_AT = datetime(2026, 1, 31, 9, 30, 0, 123456, UTC)


def fill(home):
    labels = {
        "lusser.agent.version": "v1",
        "lusser.expected_tools": [],
        "lusser.attributes.trial": 3,
        "lusser.attributes.code": "007",
        "lusser.attributes.ratio": 1.0,
        "lusser.attributes.tags": ["a", 1],
        "lusser.attributes.nested": {"deep": [True]},
        "error": "not one",
    }
    mcp = {"mcp.method.name": "tools/call", "gen_ai.tool.name": "fetch", "error.type": "tool_error"}
    request = message(
        agent(1, None, 0, labels, name=" =cmd|' /C calc'!A0\r\n\0é "),
        chat(2, 1, 1, lasts=0.000123, events={"note": {"list": [1, 2], "text": 'a "b"\n'}}),
        tool(3, 1, 2, more={"lusser.confidence": 0.4}, lasts=0),
        tool(4, 1, 3, "refund", error="-1 is not an amount\n", lasts=2.000777),
        span(5, 1, 6, mcp, kind=3),
        # Calls that differ only in a secret are not a loop.
        agent(1, None, 10, {"lusser.agent.version": "v2"}, trace=2),
        *(
            tool(n, 1, 10 + n, "log_in", f'{{"password": "{SECRET}{n}"}}', trace=2)
            for n in (2, 3, 4)
        ),
        # One run in two traces, and one trace with two runs.
        *(agent(1, None, 20 + n, {"lusser.run.id": "resumed"}, trace=n) for n in (3, 4)),
        span(1, None, 30, trace=5, name="POST /chat", kind=2),
        *(agent(n, 1, 30 + n, {"lusser.run.id": f"twin-{n}"}, trace=5) for n in (2, 3)),
        tool(4, 3, 35, trace=5),
        span(1, None, 40, trace=6, name="no run", kind=0),
    )
    [group] = request.resource_spans
    put(group.resource, {"service.name": "shop", "deployment.environment": "eu", "pids": [1]})
    group.scope_spans[0].spans[0].links.add(trace_id=(1).to_bytes(16), span_id=(9).to_bytes(8))
    with Store(home, "test") as store:
        assert not store.ingest([request.SerializeToString()]).rejected
        store.judge(
            [
                Verdict(trace_id(1), False, "person", "ana", JUDGED_AT, "=wrong refund"),
                Verdict(trace_id(1), True, judged_at=JUDGED_AT),
                Verdict(trace_id(3), True, judged_by="checker"),
            ]
        )


def tables(home, names=DERIVED):
    history = History(home)
    return {name: history.sql(all_of(name)).to_pylist() for name in names}


def a_run(number, steps=2):
    return [
        agent(1, None, 0, trace=number),
        *(tool(n + 2, 1, n, trace=number) for n in range(steps)),
    ]
