import shutil

import pytest

from lusser_dashboard import visit
from tests.collector.server.harness import in_thread

_OFFLINE = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)


@pytest.fixture(autouse=True)
def never_resting(monkeypatch):
    """On a busy machine any answer is costly, and would be reused after the next write."""
    monkeypatch.setattr(visit, "_REST", 0)


@pytest.fixture
def collector(home, monkeypatch):
    with in_thread(home) as running:
        monkeypatch.setenv("LUSSER_URL", running.http_url)
        yield running


@pytest.fixture(scope="module")  # while Playwright runs, its thread can start no event loop
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="needs Playwright")
    found = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "chrome"))), None)
    if not found:
        pytest.skip("needs Chromium on PATH")
    playwright.expect.set_options(timeout=30_000)
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=found, args=_OFFLINE)
        yield browser
        browser.close()
