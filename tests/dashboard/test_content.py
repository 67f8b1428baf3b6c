"""The run page gives a call's whole prompt, a step's whole result, and documents."""

import pytest

import lusser
from lusser_collector.store.store import Store
from tests.collector.derive.test_messages import PNG
from tests.collector.store.traces import agent, encode, tool, trace_id
from tests.collector.test_whole_content import RUN, researched
from tests.dashboard.pages import Page


@pytest.mark.slow
def test_each_entry_can_be_read_whole(home):
    with Store(home, "test") as store:
        store.ingest([encode(*researched())])

    def details(**chosen):
        return Page("run", run=RUN, whole="1", **chosen).html.partition('class="card details"')[2]

    assert "The end." in details(step="1")
    search, call = details(entry="5"), details(entry="6")
    for part in ("refund terms", "score 0.91", "The end.", "score -2"):
        assert part in search
    for part in ("Be kind.", "&lt;b&gt;hi", "[image/png]", "The end.", "Finds things.", "Found."):
        assert part in call
    assert PNG[:100] not in call


def test_a_long_result_is_cut_until_it_is_asked_for():
    with lusser.run("reader", run_id="long") as run:
        run.record("read", {}, "many words " * 9_000 + "The end.")
    page = Page("run", run="long", step="1")
    assert "The end." not in page.text

    assert "The end." in page.follow("Show all 99,008 characters").text


@pytest.mark.slow
def test_raw_span_shows_every_instrumentors_span_of_the_call(home):
    same = {"gen_ai.tool.call.id": "call-1"}
    framework = tool(2, 1, 1, "refund", more=same | {"framework.said": "outer"})
    guard = tool(3, 2, 1, "refund", more=same | {"lusser.step": 1, "guard.said": "inner"})
    other = tool(4, 1, 5, "mail", more={"other.said": "later"})
    with Store(home, "test") as store:
        store.ingest([encode(agent(1, None, 0), framework, guard, other)])

    text = Page("run", run=trace_id(1), step="1").follow("2 raw spans").text

    assert "framework.said outer" in text and "guard.said inner" in text
    assert "other.said" not in text
