"""Judging runs, and moving through a list of them."""

import re
from html import unescape
from urllib.parse import parse_qsl, urlsplit

import pytest
from starlette.testclient import TestClient

from lusser_collector import Filter, History
from lusser_collector.client import connect
from lusser_dashboard.middleware import AuthMiddleware
from lusser_dashboard.settings import read_settings
from lusser_dashboard.views import runs
from tests.collector.risk import shop
from tests.collector.store.traces import message
from tests.dashboard.histories import lookup
from tests.dashboard.pages import Page

pytestmark = pytest.mark.usefixtures("collector")


def verdicts():
    found = History().sql("select run_id, success, note from verdicts order by judged_at")
    return [tuple(row.values()) for row in found.to_pylist()]


def move_on(page):
    """Follows the link that decisions.js follows after Enter. False if there is none."""
    if found := re.search(r'href="([^"]*)" hidden', page.html):
        page.app.query_params = dict(parse_qsl(urlsplit(unescape(found[1])).query))
        page.refresh()
    return bool(found)


@pytest.mark.slow
def test_a_verdict_is_recorded_once_with_its_note_and_can_be_undone():
    lookup("support", "open", fails=True)
    page, second_tab, third_tab = (Page("run", run="open") for _ in range(3))
    lookup("support", "newest", fails=True)

    page.write("Note", "Wrong order.").press("Failure")

    assert second_tab.press("Failure").told == page.told == "Marked run open as a failure."
    assert "Undo that first" in third_tab.press("Success").told
    assert verdicts() == [("open", False, "Wrong order.")]
    assert page.buttons == ["Undo", "Save and next", "Save score"]

    page.write("Note", "Wrong order, twice.").press("Save and next")
    assert verdicts() == [("open", False, "Wrong order, twice.")]
    assert "You have another verdict" in second_tab.press("Undo").told

    page.press("Undo")
    assert verdicts() == []
    assert "completed unverified" in page.text


@pytest.mark.slow
def test_reviewing_walks_the_whole_list_once(monkeypatch):
    monkeypatch.setattr(runs, "PAGE", 1)
    for number in range(6):
        lookup("support", f"run-{number}", fails=True)
    page = Page("run", run="run-5", flagged="1")
    History().judge("run-3", False, source="person", judged_by="a colleague")

    while move_on(page.press("Success")):
        pass

    assert [id for id, *_ in verdicts()] == [f"run-{number}" for number in (3, 5, 4, 2, 1, 0)]
    assert "No run is left to review" in page.text


def test_only_the_dashboards_own_page_can_send_a_decision():
    client = TestClient(AuthMiddleware(None, read_settings()), "http://localhost")
    sent = {"type": "run", "id": "open", "choice": "failure"}

    for status, body, headers in (
        (403, sent, {"origin": "http://elsewhere.test"}),
        (400, sent, {"content-type": "text/plain"}),
        (400, sent | {"choice": "maybe"}, {}),
        (400, sent | {"note": "x" * 2001}, {}),
        (400, sent | {"note": "x" * 1_000_000}, {}),
    ):
        assert client.post("/decide", json=body, headers=headers).status_code == status
    assert verdicts() == []
    assert client.post("/decide", json=sent).status_code == 200


@pytest.mark.slow
def test_the_queue_alternates_risk_and_audit_and_opens_on_the_suspect_step(collector):
    spans, judged = shop.history()
    assert collector.send("protobuf", message(*spans)).status == 200
    with connect() as connection:
        connection.judge(judged[:50])
    history = History()
    risky, audit = (
        history.runs(Filter(**{name: True}))["run_id"].to_pylist() for name in ("risky", "audit")
    )
    page = Page("review")
    listed = page.listed
    assert re.findall('pill \\w+">(risk|audit)<', page.html) == ["risk", "audit"] * 5
    assert listed[0] == risky[0] and listed[1] == next(id for id in audit if id != risky[0])
    assert sorted(listed) == sorted(audit)
    assert listed[::2] == sorted(listed[::2], key=risky.index)

    page = page.follow("Start reviewing")

    [run] = history.run(risky[0]).to_pylist()
    peer = re.search(r"request \((\w+)\)", run["risk_reasons"][0])[1]
    assert "Step 2 called refund with a different amount than a good run" in page.text
    assert f'href="/run?run={peer}"' in page.html
    assert re.search(r"Risk of failure [5-9]\d.*Suspect step Step 2 refund", page.text)
    for _ in range(2):
        assert move_on(page.press("Failure"))
    assert page.app.query_params["run"] == listed[2]
