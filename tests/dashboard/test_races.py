"""Pages whose history changes between two of their queries."""

import pytest

from lusser_collector.analysis import runs
from lusser_dashboard import site
from tests.dashboard.histories import five_steps, lookup
from tests.dashboard.pages import Page

pytestmark = pytest.mark.usefixtures("collector")


@pytest.mark.slow
def test_a_run_that_arrives_while_its_page_is_drawn(monkeypatch):
    def find_after_it_arrives(*args):
        monkeypatch.setattr(runs, "find", find)
        five_steps()
        return find(*args)

    lookup("support", "earlier")
    find = runs.find
    monkeypatch.setattr(runs, "find", find_after_it_arrives)

    assert "Steps 5" in Page("run", run="five").text


def test_a_page_that_breaks_still_watches_for_changes(monkeypatch):
    polls = []
    monkeypatch.setitem(site._PAGES, "sql", ("SQL", lambda context: 1 / 0))
    monkeypatch.setattr(site, "_poll", lambda: polls.append(True))

    with pytest.raises(AssertionError, match="1 / 0"):
        Page("sql")

    assert polls == [True]
