"""Charts and sentences say what the runs support, and no more. Without a browser."""

import json
import re
from html import unescape
from urllib.parse import parse_qs, urlsplit

import pyarrow as pa
import pytest

from lusser_collector import Filter, History
from lusser_collector.analysis.catalogue import examples
from lusser_dashboard.views import compare, sql
from tests.collector.analysis.samples import model, run, step, store
from tests.collector.store.traces import message, span
from tests.dashboard.pages import Page

pytestmark = pytest.mark.usefixtures("collector")


def marks(page, chart=0):
    element = page.app.get("vega_lite_chart")[chart].proto
    tables = [pa.ipc.open_stream(each.data.data).read_all() for each in element.datasets]
    return json.loads(element.spec), [row for table in tables for row in table.to_pylist()]


def follow(href):
    place = urlsplit(unescape(href))
    return Page(place.path[1:], **parse_qs(place.query))


@pytest.mark.slow
def test_without_an_audit_the_overview_says_that_success_is_unknown():
    store([run(None, step()) for _ in range(97)] + [run(False, step()) for _ in range(3)])
    page = Page()

    lead = page.text.partition("Completion rate")[0]
    assert "97.0% ended normally; whether they succeeded is unknown" in lead
    assert re.search(r"Judge the next \d+ runs of the audit", lead)
    assert 'audit=1">Judge the audit' in page.html


@pytest.mark.slow
def test_each_version_has_its_estimate_once_it_is_audited():
    store(run(None, step(), version="v1", minute=0) for _ in range(60))
    assert "Estimated by the audit" not in Page().text

    history = History()
    for at, id in enumerate(history.runs(Filter(audit=True), limit=20)["run_id"].to_pylist()):
        history.judge(id, at % 2 == 0, source="person")

    assert re.search(r"by the audit .*v1 60 83.3% .* 33.3% [45]\d.\d% \(", Page().text)


@pytest.mark.slow
def test_the_trend_keeps_agents_apart_and_its_points_stay_within_the_scope():
    store(
        run(agent == "a", agent=agent, version=None if agent == "a" else "v1", minute=minute)
        for agent in "ab"
        for minute in range(0, 120, 5)
    )
    page = Page(since="2025-03-01T00:12", until="2025-03-01T01:52")
    points = [row for row in marks(page)[1] if row.get("link")]

    assert {(row["Version"], row["rate"]) for row in points} == {
        ("a · no version", 1),
        ("b · v1", 0),
    }
    for point in (points[0], points[-1]):
        assert len(follow(point["link"]).listed) == point["runs"]


def test_the_chart_of_a_query_draws_its_rows():
    store(
        run(minute % 3 > 0, version=f"v{minute % 2}", minute=minute * 500) for minute in range(12)
    )
    _, rows = marks(Page("sql", q=examples()["Completion rate by version and day"]))
    assert {row["series"] for row in rows} == {"v0", "v1"}
    assert max(row["y"] for row in rows) == 1

    _, rows = marks(Page("sql", q="from (values ('a', 0.7), ('a', 0.6)) t(name, rate)"))
    assert [(row["x"], row["y"]) for row in rows] == [("a", 0.7), ("a (2)", 0.6)]


def test_a_date_out_of_range_beyond_the_rows_shown_is_in_the_download():
    query = "select if(range = 200, date '12345-01-01', date '2026-01-01') from range(201)"

    assert sql.as_csv(store([run()]).sql(query)).split()[-2:] == ["2026-01-01", "12345-01-01"]


def test_confidence_names_a_threshold_and_warns_when_mostly_flagged_runs_are_judged():
    doubtful = [run(number < 5, step(confidence=0.5)) for number in range(20)]
    store(doubtful + [run(number < 5 or None, step(confidence=0.9)) for number in range(180)])
    text = Page("confidence").text

    assert "To review 20 runs (10.0% of all)" in text
    assert "Pass confidence_threshold=0.51 to your Executor" in text
    assert "A failed run is less sure than a good one 75% of the time" in text
    assert "80.0% of the judged runs are flagged, against 10.0% of all" in text


@pytest.mark.slow
def test_compare_asks_for_an_agent_and_lists_every_task_lost_ones_first(monkeypatch):
    monkeypatch.setattr(compare, "_TASKS_A_PAGE", 2)
    runs = [run(version=version, agent="other") for version in ("v1", "v2", "v9")]
    for task, good in {"a": "v2", "b": "v2", "c": "v1"}.items():
        runs += [run(version == good, version=version, task=task) for version in ("v1", "v2")]
    store(runs)

    assert "Choose an agent" in Page("compare", base="v1", candidate="v2").text
    assert "No run has the agent 'nobody'" in Page("compare", agent="nobody").text
    page = Page("compare", agent="support")
    assert re.findall(r"[▲▼] (\w)", page.text) == ["c", "a"]
    assert re.findall(r"[▲▼] (\w)", Page("compare", agent="support", page="2").text) == ["b"]


def test_the_controls_offer_the_agents_versions_and_attributes():
    store([run(attributes={"region": "eu"}), run(), run(agent="other", version="v9")])
    page = Page("runs", agent="support")
    boxes = {box.label: box for box in page.app.selectbox}
    assert boxes["All versions"].options == ["v1"]

    boxes["Any attribute"].select("region=eu")

    assert len(page.refresh().listed) == 1


def test_waste_says_how_many_runs_have_no_price():
    store([run(False, step(), model(cost=2.0)), run(False, step(), model(cost=None))])

    assert "Failed 2 2 $2.00 (1 unpriced)" in Page("tools").text


def test_the_welcome_page_says_what_arrived_in_place_of_a_run(collector):
    assert collector.send("protobuf", message(span(1, None, 0, name="GET /health"))).status == 200

    assert "1 span arrived (GET /health), so sending works" in Page().text


@pytest.mark.slow
def test_what_was_not_understood_is_named_with_or_without_runs(collector):
    odd = span(1, None, 0, {"toolName": "refund"}, name="<b>refund")
    assert collector.send("protobuf", message(odd)).status == 200
    assert 'missing: span "<b>refund" (1).' in Page().text

    run = span(1, None, 0, {"gen_ai.operation.name": "invoke_agent"}, trace=2)
    assert collector.send("protobuf", message(run)).status == 200
    text = Page().text
    assert "No runs yet" not in text and 'missing: span "<b>refund" (1).' in text
