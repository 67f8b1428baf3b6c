"""Steps on Lusser's own provider, whose spans are encoded and written after they end."""

import json
import multiprocessing
import os
from dataclasses import dataclass, field
from typing import NamedTuple

import pytest
from opentelemetry import trace

import lusser
from lusser.telemetry import writer
from lusser.testing import capture, fake_clock, inject
from tests.tracer.executor.helpers import KEY
from tests.tracer.otlp_servers import spans_of, spooled
from tests.tracer.stored import rows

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


def test_stored_spans_equal_captured_ones(style):
    with capture() as captured:
        play(style)
    play(style)

    at_once = [
        (span.context.span_id, span.parent and span.parent.span_id, dict(span.attributes))
        for span in captured.spans
    ]
    stored = rows("select span_id, parent_span_id, attributes::varchar from spans")
    later = [(id, parent, json.loads(attributes)) for id, parent, attributes in stored]
    assert len(later) == 10
    assert comparable(later) == comparable(at_once)
    assert "from.the.tool" in str(later)
    assert not any(secret in str(later) for secret in (KEY, NAME, "hunter2"))


class Login(NamedTuple):
    user: str
    password: str


@dataclass
class Account:
    user: str
    digest: str = field(repr=False)


@pytest.mark.parametrize("kind", [Login, Account])
def test_a_result_keeps_what_marks_its_secrets(style, home, kind):
    def find():
        return kind("ada", "hunter2")

    with lusser.Executor([style.tool(find)]).run("agent") as run:
        assert "hunter2" in style.call(run, "find").observation

    written = spooled(home).SerializeToString()
    assert b"ada" in written
    assert b"hunter2" not in written


def echo(n: int) -> int:
    """Give the same number back."""
    return n


def test_a_backlog_is_bounded_and_all_written(home, monkeypatch, caplog):
    monkeypatch.setattr(writer, "_MAX_PENDING", 300)
    monkeypatch.setattr(writer.DiskSpanProcessor, "_keep_writing", lambda _: None)
    with lusser.Executor([echo]).run("agent", budget=lusser.Budget(max_calls=None)) as run:
        for n in range(590):
            run.record_model("model")
            run.call("echo", {"n": n})
        early = len(spans_of(spooled(home)))

    assert early >= 1180 - 2 * 300
    assert early + len(spans_of(spooled(home))) == 1181
    assert not caplog.records


def test_settings_and_clocks_that_change_after_a_step_do_not_reach_its_span(home):
    def find(badge: str) -> str:
        """Look an employee's badge up."""
        clock.advance(2)
        return badge

    lusser.configure(extra_patterns=[r"EMP-\d+"])
    try:
        with lusser.Executor([find]).run("agent") as run:
            with fake_clock() as clock:
                run.call("find", {"badge": "EMP-1"})
            lusser.configure(extra_patterns=None)
    finally:
        lusser.configure(extra_patterns=None)

    step, _ = sorted(spans_of(spooled(home)), key=lambda span: span.name)
    assert step.end_time_unix_nano - step.start_time_unix_nano == 2 * 10**9
    assert "EMP-1" not in str(step)


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_worker_forked_inside_a_run_loses_and_repeats_nothing(home):
    with lusser.Executor([echo]).run("agent") as run:
        run.call("echo", {"n": 1})
        for work in (
            lambda: lusser.trace(name="traced")(echo)(2),
            lambda: run.call("echo", {"n": 3}),
            lambda: run.record_model("model"),
        ):
            worker = multiprocessing.get_context("fork").Process(target=work)
            worker.start()
            worker.join()

    assert sorted(span.name for span in spans_of(spooled(home))) == [
        "chat model",
        *["execute_tool echo"] * 2,
        "execute_tool traced",
        "invoke_agent agent",
        "invoke_agent traced",
    ]


def test_a_library_with_no_provider_cannot_write_on_our_spans_or_end_them(style, home, caplog):
    def ask():
        with trace.NoOpTracer().start_as_current_span("library") as span:
            span.set_attribute("from.the.library", 1)

    with lusser.Executor([style.tool(ask)]).run("agent") as run:
        ask()
        style.call(run, "ask")
        run.finish(success=True)

    written = str(spooled(home))
    assert "from.the.library" not in written
    assert "lusser.success" in written
    assert "lusser.guards" in written
    assert not caplog.records
