import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[*HealthCheck]
)
settings.load_profile("seeded")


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


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _refuse_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _refuse_skip((yield))


def _refuse_skip(report):
    """The full run installs everything, so a skip there is a test that silently went missing."""
    if report.skipped and os.environ.get("LUSSER_TEST_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"Skipped in the full run: {report.longrepr}"
    return report
