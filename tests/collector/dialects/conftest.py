from tests.collector.store.conftest import send, store  # noqa: F401
