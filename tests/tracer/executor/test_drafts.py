"""On Lusser's own provider the writer makes a step's span later. It must come out the same."""

import json

from opentelemetry import trace

import lusser
from lusser.testing import capture, fake_clock, inject
from tests.tracer.executor.helpers import KEY
from tests.tracer.executor.test_runs import sql

NAME = "Ada " + "Lovelace"


def play(style):
    @lusser.trace
    def inner(): ...

    def meddle(items: list[str], extra: dict[str, object], patient: str = "", note: bool = False):
        items.append("added")
        extra.clear()
        inner()
        if note:
            trace.get_current_span().set_attribute("from.the.tool", 1)
        return {"items": items, "echo": f"{patient} hunter2"}

    tool = style.tool(meddle, sensitive=["patient"], safe_to_retry=True)
    executor = lusser.Executor([inject(tool, None, None, None, "error")])
    with fake_clock(), executor.run("agent", task="t") as run:
        for n, more in enumerate([{}, {"patient": NAME}, {"note": True}, {}, {"patient": 1}]):
            given = {"items": [KEY, "é", str(n)], "extra": {"password": "hunter2"}} | more
            step = style.call(run, "meddle", given, confidence=0.9, call_id=f"c{n}")
            if step.ok:
                step.value.clear()


def comparable(spans):
    """Each span's attributes and its parent's step, without what differs between runs."""
    steps = {id: attributes.get("lusser.step") for id, _, attributes in spans}
    varying = ("lusser.run.id", "lusser.call.fingerprint", "lusser.result.fingerprint")
    return sorted(
        json.dumps(
            [
                steps[parent] if parent else "root",
                {k: v for k, v in kept.items() if k not in varying},
            ],
            sort_keys=True,
        )
        for _, parent, kept in spans
    )


def test_spans_made_later_equal_those_made_at_once(style):
    with capture() as captured:
        play(style)
    play(style)

    at_once = [
        (span.context.span_id, span.parent and span.parent.span_id, dict(span.attributes))
        for span in captured.spans
    ]
    rows = sql("select span_id, parent_span_id, attributes::varchar from spans")
    later = [(id, parent, json.loads(attributes)) for id, parent, attributes in rows]
    assert len(later) == 10
    assert comparable(later) == comparable(at_once)
    assert "from.the.tool" in str(later)
    assert not any(secret in str(later) for secret in (KEY, NAME, "hunter2"))
