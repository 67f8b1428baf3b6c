import pytest

from lusser_dashboard import context
from tests.collector.server.harness import in_thread


@pytest.fixture(autouse=True)
def never_resting(monkeypatch):
    """On a busy machine any answer is costly, and would be reused after the next write."""
    monkeypatch.setattr(context, "reuse_seconds", lambda *_: 0)


@pytest.fixture
def collector(home, monkeypatch):
    with in_thread(home) as running:
        monkeypatch.setenv("LUSSER_URL", running.http_url)
        yield running
