import logging

import pytest

from lusser_collector.store.store import Store
from tests.collector.store.traces import encode


@pytest.fixture
def store(home, caplog):
    with Store(home, "a test") as opened:
        yield opened
    # Deriving logs a fault and carries on, so a test would not otherwise notice one.
    faults = [r for r in caplog.get_records("call") if r.levelno >= logging.ERROR and r.exc_info]
    assert not faults


@pytest.fixture
def send(store):
    return lambda *spans: store.ingest([encode(*spans)])
