import asyncio
import json
import logging
import subprocess
import sys

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import TraceIdRatioBased

import lusser
from lusser import Executor, LusserError, ToolFailure
from tests.systems import posix
from tests.tracer.executor.helpers import KEY, endings, exported, spans_of, told
from tests.tracer.stored import rows

FIVE = [(45.2, 0.95), (38.7, 0.91), (210.5, 0.61), (55.1, 0.88), (30.0, 0.52)]


def echo(value: object = None):
    return value


pytestmark = pytest.mark.filterwarnings("ignore::lusser.ToolDesignWarning")


def test_five_recorded_steps(captured):
    with lusser.run("agent") as run:
        for n, (latency, confidence) in enumerate(FIVE):
            run.record("search", {"n": n}, "found", latency_ms=latency, confidence=confidence)

    flagged = {"tool": "search", "flags": ["low_confidence"]}
    assert run.summary() == {
        "run_id": run.run_id,
        "total_steps": 5,
        "total_latency_ms": 379.5,
        "flagged_steps": 2,
        "flagged_details": [
            flagged | {"step": 3, "confidence": 0.61},
            flagged | {"step": 5, "confidence": 0.52},
        ],
    }
    assert sum(span.end_time - span.start_time for span in captured.spans[:5]) == 379_500_000


def test_what_is_unknown_is_none_and_never_flagged(captured):
    with lusser.run("agent") as run:
        steps = [run.record("a"), run.record("b", confidence=0.70)]
        for bad in (95, float("nan"), True, "high"):
            with pytest.raises(LusserError, match="from 0 to 1"):
                run.record("c", confidence=bad)

    assert [(step.low_confidence, step.latency_ms) for step in steps] == [(False, None)] * 2
    assert run.summary()["total_latency_ms"] is None
    assert "lusser.confidence" not in captured.spans[0].attributes


@pytest.mark.parametrize(
    ("failure", "kind"),
    [
        ("timeout", "timeout"),
        ("It broke.", "tool_error"),
        (TimeoutError(), "timeout"),
        (None, None),
    ],
)
def test_a_recorded_failure(failure, kind):
    with lusser.run("agent") as run:
        assert run.record("a", failure=failure).failure == kind


def test_the_spans_of_a_run(style, captured):
    options = {"task": "t", "version": "v2", "conversation": "c", "principal": "sam"}
    with Executor([style.tool(echo)]).run(
        "agent", input="Hi", expected_tools=[], attributes={"tier": 2}, **options
    ) as run:
        run.record_model("gpt-4o", input_tokens=7, output_tokens=3, latency_ms=20)
        step = style.call(run, "echo", {"value": [1]}, confidence=0.5, call_id="c1")
        run.finish(success=False, output="Bye")

    model, tool, whole = (dict(span.attributes) for span in captured.spans)
    common = {"lusser.run.id": run.run_id, "lusser.task": "t", "lusser.agent.version": "v2"}
    assert model.items() >= (common | {"gen_ai.usage.input_tokens": 7}).items()
    assert tool.items() >= common.items()
    assert tool["gen_ai.tool.call.arguments"] == '{"value": [1]}'
    assert (tool["gen_ai.tool.call.result"], tool["gen_ai.tool.call.id"]) == ("[1]", "c1")
    assert (tool["lusser.step"], tool["lusser.low_confidence"]) == (1, True)
    assert "permission: passed" in tool["lusser.guards"]
    assert (whole["lusser.input"], whole["lusser.output"]) == ("Hi", "Bye")
    assert (whole["lusser.success"], whole["lusser.attributes.tier"]) == (False, 2)
    assert step.flags == ["low_confidence", "wrong_tool"]


@pytest.mark.parametrize(
    ("error", "ending"),
    [(KeyError(KEY), "failed"), (KeyboardInterrupt(), "cancelled"), (SystemExit(0), "completed")],
)
def test_how_a_run_ends(captured, error, ending):
    with pytest.raises(type(error)), lusser.run("agent"):
        raise error

    assert endings(captured) == [ending]
    assert KEY not in exported(captured)


def test_an_exception_has_two_views_and_its_key_is_in_neither(style, captured, caplog):
    def broken():
        try:
            raise ConnectionError(f"bad key {KEY}")
        except ConnectionError as error:
            raise RuntimeError("table orders, password=hunter2") from error

    def expected():
        raise ToolFailure(f"No such order; password=hunter2 {KEY}")

    caplog.set_level(logging.DEBUG)
    with Executor(map(style.tool, [broken, expected])).run("agent") as run:
        steps = [style.call(run, name) for name in ("broken", "expected")]

    assert "orders" not in steps[0].observation
    assert told(steps[1])["message"].startswith("No such order")
    event = captured.spans[0].events[-1].attributes
    assert (event["exception.type"], event["exception.message"][:12]) == (
        "RuntimeError",
        "table orders",
    )
    assert "ConnectionError: bad key" in event["exception.stacktrace"]
    logged = "".join(str(vars(record)) for record in caplog.records)
    everything = exported(captured) + logged + "".join(step.observation for step in steps)
    assert KEY not in everything
    assert "hunter2" not in everything


def test_redaction_touches_telemetry_and_never_the_result(style, captured):
    given = {"url": "postgres://app:s3cr3tpw@db/x", "auth_types": ["basic"], "max_tokens": 64}
    with Executor([style.tool(echo)]).run("agent") as run:
        step = style.call(run, "echo", {"value": given})

    assert step.value == json.loads(step.observation) == given
    assert "s3cr3tpw" not in exported(captured)
    recorded = json.loads(captured.spans[0].attributes["gen_ai.tool.call.arguments"])["value"]
    assert (recorded["auth_types"], recorded["max_tokens"]) == (["basic"], 64)


def test_a_sensitive_argument_is_hidden_wherever_it_turns_up(style, captured):
    def look_up(patient: str, fail: bool = False):
        if fail:
            raise ToolFailure(f"{patient} is not registered")
        return f"Notes on {patient}"

    name = "Ada " + "Lovelace"
    with Executor([style.tool(look_up, sensitive=["patient"])]).run("agent") as run:
        style.call(run, "look_up", {"patient": name})
        steps = [
            style.call(run, "look_up", {"patient": name, "fail": True}),
            style.call(run, "look_up", {"patient": [name]}),
            style.call(run, "look_up", f'{{"patient": "{name}'),
            style.call(run, "lookup", {"patient": name}),
        ]

    assert name not in exported(captured) + "".join(step.observation for step in steps)


def test_content_can_be_switched_off(style, captured, monkeypatch):
    def broken(value: str):
        raise ValueError(value)

    monkeypatch.setenv("LUSSER_RECORD_CONTENT", "false")
    with Executor(map(style.tool, [echo, broken])).run("agent", input="plum") as run:
        for name in ("echo", "broken"):
            style.call(run, name, {"value": "plum"})
        run.finish(output="plum")

    assert (len(captured.spans), "plum" in exported(captured)) == (3, False)


@pytest.mark.slow
def test_one_huge_argument_among_ten_small_steps(style, captured):
    with Executor([style.tool(echo)]).run("agent") as run:
        for value in [*range(5), f"{KEY} " + "x" * 20_000_000, *range(5, 10)]:
            assert style.call(run, "echo", {"value": value}).ok

    huge = captured.spans[5].attributes["gen_ai.tool.call.arguments"]
    assert len(spans_of(captured, "execute_tool")) == 11
    assert len(huge) <= 4096
    assert json.loads(huge)["value"].startswith("[REDACTED]")
    assert "[truncated]" in huge


def test_a_run_in_a_generator_that_another_task_closes(captured, caplog):
    application = TracerProvider().get_tracer("application")

    async def stream():
        async with lusser.run("streaming"):
            yield

    async def main():
        with application.start_as_current_span("request") as request:
            generator = stream()
            await anext(generator)
            await asyncio.ensure_future(generator.aclose())
            lusser.trace(echo)()
            assert application.start_span("later").parent == request.get_span_context()
            return request.get_span_context().span_id

    request = asyncio.run(main())

    runs = [(span.name, span.parent.span_id) for span in spans_of(captured, "invoke_agent")]
    assert runs == [("invoke_agent streaming", request), ("invoke_agent echo", request)]
    assert (endings(captured), caplog.text) == (["cancelled", "completed"], "")


def test_an_applications_spans_nest_under_the_run_and_the_step(style, captured):
    application = TracerProvider().get_tracer("application")

    def fetch():
        return [application.start_span("GET")]

    with Executor([style.tool(fetch)]).run("agent") as run:
        in_run, (in_tool,) = application.start_span("chat"), style.call(run, "fetch").value

    assert [in_tool.parent, in_run.parent] == [span.context for span in captured.spans]


def test_the_applications_provider_can_be_chosen_and_a_broken_one_breaks_nothing(style, caplog):
    class Broken(TraceIdRatioBased):
        def should_sample(self, *_, **__):
            raise OSError("The sampler's rules cannot be read.")

    exporter = InMemorySpanExporter()
    for sampler in (TraceIdRatioBased, Broken):
        provider = TracerProvider(sampler(1))
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        with Executor([style.tool(echo)], tracer_provider=provider).run("agent") as run:
            assert style.call(run, "echo", {"value": 1}).value == 1

    assert len(exporter.get_finished_spans()) == 2
    assert "A span was dropped" in caplog.text


def test_callbacks_and_one_log_record_a_step(style, caplog):
    news = []

    async def on_step(step):
        news.append(step.flags)
        raise ValueError(KEY)

    caplog.set_level(logging.INFO, "lusser.steps")
    executor = Executor([style.tool(echo)], on_step=on_step, on_run_end=news.append)
    with executor.run("agent") as run:
        style.call(run, "echo", {"value": KEY})
        style.call(run, "echo", confidence=0.1)
        assert news == [[], ["low_confidence"]]

    assert news[2] == run.summary() | {"ending": "completed", "reason": None}
    records = [record for record in caplog.records if record.name == "lusser.steps"]
    assert [record.levelname for record in records] == ["INFO", "WARNING"]
    assert records[0].lusser["arguments"] == '{"value": "[REDACTED]"}'
    assert "A callback failed" in caplog.text
    assert KEY not in caplog.text


def test_a_run_takes_calls_only_inside_its_block():
    with lusser.run("agent") as run:
        pass

    for closed in (run, lusser.run("agent")):
        with pytest.raises(LusserError, match="`with` block"):
            closed.call("a")


# From here on, through the real spool and into SQL.


def test_sql_agrees_with_the_summary_and_holds_no_secret(home):
    with lusser.run("agent") as run:
        for n, (latency, confidence) in enumerate(FIVE):
            arguments = {"n": n, "to": "ann@example.com", "with": KEY}
            run.record("search", arguments, latency_ms=latency, confidence=confidence)
    run.finish(success=True)

    spooled = b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())
    assert run.run_id.encode() in spooled
    assert KEY.encode() not in spooled
    assert b"ann@example.com" not in spooled
    assert rows("select total_steps, total_latency_ms, verified from runs") == [(5, 379.5, True)]
    assert rows("select step from steps where low_confidence order by step") == [(3,), (5,)]


def test_a_paused_run_is_one_completed_run_in_sql(style, refund):
    executor = Executor([refund()])
    with executor.run("agent") as run:
        id = style.call(run, "refund", {"order": "A"}).approval_id
    assert rows("select outcome from runs") == [("waiting",)]

    executor.approvals.approve(id, by="maria")
    style.resume(executor, id)
    with executor.run("agent", run_id=run.run_id) as run:
        style.call(run, "refund", {"order": "A"})
        run.finish(success=True)

    assert rows("select outcome, total_steps, flagged from runs") == [("completed", 1, False)]
    assert rows("select status, attempts from steps") == [("ok", 1)]


def test_an_applications_sampler_drops_no_run(style):
    application = TracerProvider(TraceIdRatioBased(0.1)).get_tracer("application")
    executor, before = Executor([style.tool(echo)]), trace.get_tracer_provider()
    for _ in range(20):
        with application.start_as_current_span("request"), executor.run("agent") as run:
            style.call(run, "echo")

    assert trace.get_tracer_provider() is before
    assert rows("select count(*), count(*) filter (total_steps = 1) from runs") == [(20, 20)]


BURST = '''
import asyncio, os, signal, sys, lusser

def echo(n: int) -> int:
    """Say the number back to the caller."""

run = lusser.Executor([echo]).run("agent", budget=lusser.Budget(max_calls=None))
count = range(int(sys.argv[2]))

async def main():
    async with run:
        for n in count:
            await run.acall("echo", {"n": n})

if sys.argv[1] == "async":
    asyncio.run(main())
else:
    with run:
        for n in count:
            run.call("echo", {"n": n})
os.kill(os.getpid(), signal.SIGTERM)
'''


@posix("signals")
@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize("steps", [3, pytest.param(10_000, marks=pytest.mark.slow)])
def test_every_step_survives_a_sigterm_just_after_the_run(mode, steps):
    assert subprocess.run([sys.executable, "-c", BURST, mode, str(steps)]).returncode == -15

    assert rows("select total_steps, outcome from runs") == [(steps, "completed")]
