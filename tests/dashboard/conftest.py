import pytest
from streamlit.components.v2.component_manager import BidiComponentManager

from lusser_dashboard import context
from tests.collector.server.harness import in_thread


@pytest.fixture(autouse=True)
def never_resting(monkeypatch):
    """On a busy machine any answer is costly, and would be reused after the next write."""
    monkeypatch.setattr(context, "reuse_seconds", lambda *_: 0)


@pytest.fixture(autouse=True)
def no_search_for_components(monkeypatch):
    """Each AppTest would read every installed package's metadata. The pages use none of them."""
    monkeypatch.setattr(
        BidiComponentManager, "discover_and_register_components", lambda *_, **__: 0
    )


@pytest.fixture
def collector(home, monkeypatch):
    with in_thread(home) as running:
        monkeypatch.setenv("LUSSER_URL", running.http_url)
        yield running
