import os
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[*HealthCheck]
)
settings.load_profile("seeded")

_PASSED = "lusser/passed"
_OFFLINE = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Each test has a home of its own, and none of the developer's settings."""
    for name in list(os.environ):
        if name.startswith(("LUSSER_", "OTEL_")) and not name.startswith("LUSSER_TEST_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("LUSSER_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def shared_data():
    """Real runs and traces, which are not ours to redistribute."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the public data sets in ../shared/data")
    return folder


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


def pytest_collectreport(report):
    """Drop a skipped module, which is half imported, so that whatever imports it skips too."""
    if report.skipped:
        sys.modules.pop(report.nodeid.removesuffix(".py").replace("/", "."), None)


def pytest_addoption(parser):
    parser.addoption(
        "--rest", action="store_true", help="run what the last run did not pass, and fail on a skip"
    )


def pytest_terminal_summary(terminalreporter, config):
    if not config.option.rest and hasattr(config, "cache"):
        passed = terminalreporter.stats.get("passed", [])
        config.cache.set(_PASSED, [report.nodeid for report in passed])


def pytest_collection_modifyitems(config, items):
    if config.option.rest:
        passed = set(config.cache.get(_PASSED, []))
        items[:] = [item for item in items if item.nodeid not in passed]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _refuse_skip((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _refuse_skip((yield), collector.config)


def _refuse_skip(report, config):
    """With everything installed, a skip is a test that silently went missing."""
    if report.skipped and config.option.rest:
        report.outcome = "failed"
        report.longrepr = f"Skipped under --rest: {report.longrepr}"
    return report
