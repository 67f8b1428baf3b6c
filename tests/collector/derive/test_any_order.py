"""Any order, split or repetition of the same spans gives the same tables, and so does a rebuild."""

import random
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from lusser_collector.store.store import Store
from tests.collector.dialects.test_frameworks import CAPTURES, requests_in
from tests.collector.store.traces import agent, chat, encode, everything, rows, span, tool, trace_id


@st.composite
def made_spans(draw):
    """Few ids, names and times, so that spans collide, nest, repeat and cross traces."""
    one_of = lambda *values: draw(st.sampled_from(values))  # noqa: E731
    id, trace = draw(st.integers(1, 7)), draw(st.integers(1, 3))
    place = (id, one_of(None, 1, 1, 2, 3), draw(st.integers(0, 6)) * 10)
    how = {
        "trace": trace,
        "lasts": one_of(1, 25),
        "scope": one_of("a", "b"),
        "error": one_of(None, None, "no"),
    }
    # Which run a span names goes with its id: a second copy may differ, but not in that.
    more = {"lusser.run.id": {1: "r", 2: "s"}.get((id + trace) % 5)}
    return one_of(
        agent(*place, more | {"lusser.success": one_of(None, True, False)}, **how),
        tool(
            *place, one_of("search", "pay"), more=more | {"lusser.step": one_of(None, 1, 2)}, **how
        ),
        chat(*place, one_of(5, None), more | {"gen_ai.response.id": one_of(None, "x")}, **how),
        span(*place, more, **how),
        span(*place, more | {"lusser.success": one_of(True, False)}, name="lusser.verdict", **how),
    )


def check_any_order(payloads, rng, parts):
    with tempfile.TemporaryDirectory() as folder:
        with Store(Path(folder, "whole"), "a test") as store:
            store.ingest(payloads)
            expected = everything(store)
        jumbled = payloads + rng.choices(payloads, k=3)
        rng.shuffle(jumbled)
        for half in (0, 1):  # with a restart in between
            with Store(Path(folder, "jumbled"), "a test") as store:
                for part in range(half, parts, 2):
                    store.ingest(jumbled[part::parts])
                    if rng.random() < 0.6:  # a query derives what has come so far
                        store.query("select count(*) from runs")
                if half:
                    assert everything(store) == expected
                    store.deriver.rebuild()
                    assert everything(store) == expected


@pytest.mark.slow
@settings(max_examples=20)
@given(st.lists(made_spans(), min_size=6, max_size=20), st.integers(0, 1000))
def test_made_up_spans(spans, seed):
    check_any_order([encode(made) for made in spans], random.Random(seed), parts=6)


@pytest.mark.parametrize("first", [0, 1])
def test_an_echo_in_its_own_trace_is_no_run_whichever_comes_first(store, send, first):
    answer = {"gen_ai.response.id": "r1"}
    halves = [
        [agent(9, None, 0), chat(1, 9, 10, more=answer, lasts=9)],
        [chat(1, None, 11, more=answer, trace=2, scope="other")],
    ]
    send(*halves[first])
    send(*halves[1 - first])
    send(chat(1, None, 5000, more=answer, trace=3, scope="other"))  # later, so its own run
    assert [run[0][-1] for run in everything(store)["runs"]] == ["1", "3"]


@pytest.mark.parametrize(("was", "now"), [(None, None), ("r", "r"), ("r", "s"), ("r", None)])
def test_a_replaced_span_leaves_no_old_rows_after_a_crash(store, send, was, now):
    send(tool(1, None, 0, "old", more={"lusser.run.id": was}))
    store.query("select count(*) from runs")
    send(tool(1, None, 0, "new", more={"lusser.run.id": now}, lasts=2))
    store._writer._recover(RuntimeError())

    assert rows(store, "select run_id from runs") == [(now or trace_id(1),)]
    assert rows(store, "select tool from steps") == [("new",)]


@pytest.mark.slow
def test_spans_from_real_frameworks(shared_data):
    singles = []
    for capture in CAPTURES:
        for request in requests_in(shared_data / "frameworks" / capture):
            for resource in request.resource_spans:
                for scope in resource.scope_spans:
                    for one in scope.spans:
                        single = ExportTraceServiceRequest()
                        single.resource_spans.add(resource=resource.resource).scope_spans.add(
                            scope=scope.scope, spans=[one]
                        )
                        singles.append(single.SerializeToString())
    check_any_order(singles, random.Random(1), parts=12)
