import pytest

from tests.collector.risk.shop import history
from tests.collector.store.conftest import send, store  # noqa: F401


@pytest.fixture
def judged(store, send):  # noqa: F811
    spans, verdicts = history()
    send(*spans)
    store.judge(verdicts)
    return store
