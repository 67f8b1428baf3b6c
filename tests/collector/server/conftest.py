import hashlib

import pytest

from tests.collector.server.harness import TRANSPORTS, in_thread


@pytest.fixture(scope="module")
def collector(tmp_path_factory):
    """One for the module, because starting is slow. Tests keep apart by their own `trace`."""
    home = tmp_path_factory.mktemp("collector")
    with in_thread(home, max_request_mib=1, verdicts_from=["solved", "graded=4"]) as running:
        yield running


@pytest.fixture
def trace(request):
    return int.from_bytes(hashlib.sha256(request.node.nodeid.encode()).digest()[:16])


@pytest.fixture(params=TRANSPORTS)
def transport(request):
    return request.param
