"""Figures of several agents are never added up silently."""

import pytest

from lusser_cli.main import main
from tests.dashboard.histories import lookup
from tests.dashboard.pages import Page

pytestmark = pytest.mark.usefixtures("collector")

POOLED = "pool several agents"


@pytest.fixture(autouse=True)
def two_agents(collector):
    lookup("billing", "bill")
    lookup("support", "help")


@pytest.mark.slow
@pytest.mark.parametrize("path", ["tools", "confidence"])
def test_a_page_says_when_it_pools_agents(path):
    assert POOLED in Page(path).text
    assert POOLED not in Page(path, agent="billing").text


def test_the_report_says_when_it_pools_agents(capsys):
    main(["report"])
    assert POOLED in capsys.readouterr().out
    main(["report", "--agent", "billing"])
    assert POOLED not in capsys.readouterr().out
