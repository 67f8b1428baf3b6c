from tests.collector.server.conftest import collector, trace
from tests.collector.store.conftest import send, store

__all__ = ["collector", "send", "store", "trace"]
