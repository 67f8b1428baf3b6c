import asyncio
import inspect
import json

import pytest

import lusser
from tests.tracer.executor.helpers import endings, exported, spans_of


def arguments(span):
    return json.loads(span.attributes["gen_ai.tool.call.arguments"])


@lusser.trace
def add(a, b=1, **more):
    """Add two numbers together."""
    return a + b


@lusser.trace
async def twice(a):
    return add(a, a)


def test_calls_are_steps_of_the_run_and_nest(captured):
    with lusser.run("agent", budget=lusser.Budget(max_calls=1)) as run:
        assert (add(1, unit="kg"), asyncio.run(twice(2))) == (2, 4)

    first, inner, outer, whole = captured.spans
    assert [arguments(first), arguments(inner)] == [{"a": 1, "unit": "kg"}, {"a": 2, "b": 2}]
    assert (inner.parent, outer.parent) == (outer.context, whole.context)
    assert run.summary()["total_steps"] == 3
    assert inspect.iscoroutinefunction(twice)
    assert str(inspect.signature(add)) == "(a, b=1, **more)"


def test_outside_a_run_a_call_is_its_own(captured):
    add(1)
    asyncio.run(twice(1))

    runs = [span.name for span in spans_of(captured, "invoke_agent")]
    assert runs == ["invoke_agent add", "invoke_agent twice"]


@pytest.mark.parametrize("error", [ValueError("x"), StopIteration(), KeyboardInterrupt()])
def test_the_same_exception_comes_out(captured, error):
    @lusser.trace
    def fail():
        raise error

    with pytest.raises(type(error)) as raised:
        fail()

    assert raised.value is error
    assert captured.steps[0].failure == "tool_error"


def test_wrong_arguments_raise_as_they_would(captured):
    with pytest.raises(TypeError, match="positional"):
        add(1, 2, 3)

    assert endings(captured) == ["failed"]


def test_repetition_is_flagged_but_not_refused(captured):
    with lusser.run("agent"):
        assert [add(1) for _ in range(3)] == [2, 2, 2]

    assert [step.flags for step in captured.steps] == [[], [], ["loop"]]


def test_awkward_values_pass_through_untouched(captured):
    class Unprintable:
        def __repr__(self):
            raise RuntimeError

    same = lusser.trace(lambda value: value)
    cycle = []
    cycle.append(cycle)
    items = iter([1, 2])

    for value in (Unprintable(), cycle, items, {(1, 2): b"\xff"}, float("nan"), "\ud800", 10**5000):
        assert same(value) is value

    assert list(items) == [1, 2]
    assert len(spans_of(captured, "execute_tool")) == 7


def test_methods_and_sensitive_arguments(captured):
    class Clinic:
        @lusser.trace(name="notes", sensitive="patient")
        def read(self, patient):
            raise KeyError(patient)

    name = "Ada " + "Lovelace"
    with pytest.raises(KeyError):
        Clinic().read(name)

    assert arguments(captured.spans[0]) == {"patient": "[REDACTED]"}
    assert name not in exported(captured)


def test_generators_are_recorded_until_they_end(captured):
    @lusser.trace
    def echo():
        yield (yield 1)

    @lusser.trace
    async def stream():
        try:
            yield (yield 1)
        except KeyError:
            yield "caught"
        raise ValueError

    async def read():
        items = stream()
        got = [await anext(items), await items.asend(2), await items.athrow(KeyError())]
        with pytest.raises(ValueError):
            await anext(items)
        return got

    items = echo()
    assert (next(items), items.send(2), captured.steps) == (1, 2, [])
    items.close()
    assert asyncio.run(read()) == [1, 2, "caught"]
    assert [step.status for step in captured.steps] == ["ok", "failed"]


@pytest.mark.parametrize("trace_outermost", [False, True])
def test_a_traced_tool_is_one_step_and_keeps_its_rules(style, captured, trace_outermost):
    def cancel(order: str):
        """Cancel one order for good."""

    guard = lusser.tool(irreversible=True)
    tool = lusser.trace(guard(cancel)) if trace_outermost else guard(lusser.trace(cancel))
    with lusser.Executor([tool], approver=lambda request: True).run("agent") as run:
        step = style.call(run, "cancel", {"order": "A"})

    assert captured.steps == [step]
    assert step.approval_id is not None
