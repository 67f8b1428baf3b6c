import pytest

from lusser_collector.client import connect


@pytest.fixture(autouse=True)
def stays_open(home):
    """Opening the file is most of a small answer's time, and a process shares an open one."""
    with connect(home):
        yield
