from tests.collector.server.conftest import collector, trace, transport  # noqa: F401
