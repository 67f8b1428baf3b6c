"""Judging runs, and moving through a list of them."""

import re
from html import unescape
from urllib.parse import parse_qsl, urlsplit

import pytest
from starlette.testclient import TestClient

from lusser_collector import History
from lusser_dashboard.middleware import AuthMiddleware
from lusser_dashboard.settings import read_settings
from lusser_dashboard.views import runs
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


def test_a_verdict_is_recorded_once_with_its_note_and_can_be_undone():
    lookup("support", "open", fails=True)
    page, second_tab, third_tab = (Page("run", run="open") for _ in range(3))
    lookup("support", "newest", fails=True)

    page.write("Note", "Wrong order.").press("Failure")

    assert second_tab.press("Failure").told == page.told == "Marked run open as a failure."
    assert "Undo that first" in third_tab.press("Success").told
    assert verdicts() == [("open", False, "Wrong order.")]
    assert page.buttons == ["Undo", "Save and next"]

    page.write("Note", "Wrong order, twice.").press("Save and next")
    assert verdicts() == [("open", False, "Wrong order, twice.")]
    assert "You have another verdict" in second_tab.press("Undo").told

    page.press("Undo")
    assert verdicts() == []
    assert "completed unverified" in page.text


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
