"""The dashboard, as a person sees it in Chromium."""

import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from urllib.parse import quote

from playwright.sync_api import Page, sync_playwright

from benchmarks.speed.results import seconds

PAGES = ("overview", "runs", "approvals", "tools", "confidence", "compare", "sql")

_OFFLINE = ("--disable-background-networking", "--disable-component-update", "--disable-quic")
_DRAWN = """path => document.querySelector(`.st-key-page-${path} [data-testid=stElementContainer]`)
    && document.querySelector('[data-test-script-state=notRunning]')"""


@contextmanager
def _browser(url: str) -> Iterator[Page]:
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=_OFFLINE)
        page = browser.new_page(base_url=url, viewport={"width": 1440, "height": 900})
        page.set_default_timeout(120_000)
        for _ in range(600):  # the dashboard starts after the collector
            try:
                page.request.get("/_stcore/health")
                break
            except Exception:
                page.wait_for_timeout(100)
        _open(page, "sql")  # loads Streamlit's scripts, once for each visitor
        yield page
        browser.close()


def _open(page: Page, target: str) -> None:
    path = target.partition("?")[0]
    page.goto("/" if path == "overview" else f"/{target}")
    page.wait_for_function(_DRAWN, arg="" if path == "overview" else path)


def keep_visiting(url: str, ready: threading.Event, done: threading.Event) -> int:
    """Open one page after another until told to stop. Returns how many."""
    with _browser(url) as page:
        ready.set()
        for count, target in enumerate(cycle(PAGES)):
            if done.is_set():
                return count
            _open(page, target)
    return 0


def page_times(url: str, run_id: str) -> dict[str, float]:
    """Seconds from asking for each page, for the first time, until it is drawn."""
    with _browser(url) as page:
        return {
            target.partition("?")[0]: seconds(lambda target=target: _open(page, target))
            for target in (*PAGES, f"run?run={quote(run_id)}")
        }
