import pytest

from tests.tracer.agent.helpers import Awaiting, Blocking, Shop


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture(params=[Blocking(), Awaiting()], ids=["sync", "async"])
def way(request):
    return request.param
