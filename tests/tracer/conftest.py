import gc

import pytest

from tests.tracer import stored


def pytest_collection_finish():
    """Or each full collection of garbage would walk through every framework that was imported."""
    gc.freeze()


@pytest.fixture(autouse=True)
def _let_go_of_the_database(home):
    with stored.held:
        yield
