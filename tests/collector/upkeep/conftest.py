from tests.collector.store.conftest import store  # noqa: F401
